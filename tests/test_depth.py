"""Scans of more than 8 bits, as TIFF, PNG, arrays and DICOM."""

import io
from pathlib import Path

import cv2
import numpy as np
import pydicom
import pytest
from PIL import Image

import robeval
from robeval.data.pictures import decode
from robeval.spec.recipes import Reading
from tests import builders
from tests.builders import SAMPLE

PATIENT = {"PatientName": "Zzyzx^Test", "PatientID": "ZZYZX-7741", "InstitutionName": "Zzyzx"}


def dicom(values, kind="MONOCHROME2", bits=12, **tags):
    file = pydicom.Dataset()
    file.set_pixel_data(values, kind, bits)
    file.update({"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage, **PATIENT, **tags})
    return file


def content_of(file):
    file.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


def pixels_of(file, **reading):
    pixels = decode(content_of(file), "", Reading(**reading)).pixels
    return pixels.squeeze() / (255 if pixels.dtype == np.uint8 else 1)


def twelve_bits(images):
    return np.rint(images * (4095 / 255)).astype(np.uint16)


def dicom_folders(folder, images, labels, suffix=".dcm", **options):
    for path, image in zip(builders.class_folders(folder, images, labels), images, strict=True):
        path.unlink()
        path.with_suffix(suffix).write_bytes(content_of(dicom(image[..., 0], **options)))


def test_every_depth_gives_the_same_result(fashion):
    images, labels = fashion
    deep = twelve_bits(images)
    builders.class_folders("png", images, labels)
    builders.class_folders("tiff", deep, labels, suffix=".tif")
    dicom_folders("dicom", deep, labels)
    dicom_folders("inverted", 4095 - deep, labels, suffix="", kind="MONOCHROME1")

    def counts(**options):
        metrics = builders.attack(SAMPLE, scale=1, linf="4/255", l2=0.3, pixels=1, **options).metrics
        return np.array([metrics[name]["count"] for name in ("accuracy", "linf:4/255", "l2:0.3", "pixels:1")])

    expected = counts(data="png")
    forms = [
        {"data": "tiff", "bits": 12},
        {"data": "dicom"},
        {"data": "inverted"},
        {"data": deep.astype(np.int16) - 1000, "labels": labels, "window": "-1000,3095"},
    ]
    for form in forms:
        assert (np.abs(counts(**form) - expected) <= [0, 1, 1, 1]).all(), form


def test_a_small_part_of_16_bits_stops_with_the_flag(refused, fashion):
    deep, labels = twelve_bits(fashion[0]), fashion[1]
    builders.class_folders("tiff", deep, labels, suffix=".tif")
    np.savez("deep.npz", images=deep, labels=labels)
    dicom_folders("dicom", deep, labels, bits=16)
    for data in ("tiff", "deep.npz", "dicom"):
        refused("--bits 12", "inspect", SAMPLE, "--data", data)
        refused("beyond the 10 bits", "inspect", SAMPLE, "--data", data, "--bits", 10)


def test_neither_hot_pixels_nor_a_rescale_nor_other_files_hide_it(refused, fashion):
    images, labels = fashion
    deep = twelve_bits(images)
    dicom_folders("rescaled", deep, labels, bits=16, RescaleSlope=5, RescaleIntercept=20_000)
    Image.fromarray(deep[7, ..., 0]).save(builders.class_folders("mixed", images, labels)[7])
    deep[:, 0, 0] = 65535
    builders.class_folders("hot", deep, labels)
    for data in ("rescaled", "mixed", "hot"):
        refused("--bits 12", "inspect", SAMPLE, "--data", data)


def test_a_declared_depth_or_inversion_is_used():
    values = np.random.default_rng(0).integers(0, 4096, (5, 7, 3)).astype(">u2")
    for header in (b"P6 7 5 4095\n", b"P5 7 15 4095\n"):
        assert np.allclose(decode(header + values.tobytes(), "", Reading()).pixels.ravel(), values.ravel() / 4095)
    content = builders.encoded(Image.fromarray(np.uint16([[0, 65535]])), "tiff", tiffinfo={262: 0})
    assert decode(content, "", Reading()).pixels.ravel().tolist() == [1, 0]


def test_runs_whose_budgets_mean_other_things_are_not_paired(cli, refused, fashion):
    builders.class_folders("tiff", twelve_bits(fashion[0][:9]), fashion[1][:9], suffix=".tif")
    gate = "gate", SAMPLE, "--data", "tiff", "--max-drop", "linf:1/255=1%"
    assert cli(*gate, "--bits", 12, "--save-baseline", "base.json", "--out", "first").status == 0
    assert cli(*gate, "--bits", 12, "--baseline", "base.json").status == 0
    refused("differ in --bits and --window", *gate, "--window", "0,3000", "--baseline", "base.json")
    refused("differ in --grey", *gate, "--bits", 12, "--grey", "--baseline", "base.json")
    refused("other --grey", "compare", "first", SAMPLE, "--grey")


@pytest.mark.parametrize("suffix", [".png", ".tif", ".ppm"])
def test_16_bit_colour_keeps_its_depth(suffix):
    values = np.random.default_rng(0).integers(0, 65536, (5, 7, 3), np.uint16)
    content = cv2.imencode(suffix, values[..., ::-1])[1].tobytes()
    assert np.array_equal(np.rint(decode(content, "", Reading()).pixels * 65535), values)


def test_examples_are_saved_and_judged_at_the_datas_depth():
    model, weights, bias, pixels, labels = builders.linear(count=300)
    deep = twelve_bits(pixels * 255)
    # Less than half a level of 8 bits, and six of 12.
    run = builders.attack(model, data=deep, labels=labels, bits=12, scale=1, linf="0.4/255")
    broken = run.tables["attacks"].query("status == 'broken'")
    assert broken.survives_png.any()
    for row in broken[broken.survives_png.astype(bool)].itertuples():
        stored = np.asarray(Image.open(run.folder / row.example)).astype(int)
        assert np.abs(stored - deep[int(row.id), 0]).max() <= 6
        assert (weights @ stored.ravel() / 4095 + bias).argmax() != labels[int(row.id)]


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_rescale_and_window_are_pydicoms(function, kind):
    values = np.arange(0, 4096, 4, np.uint16).reshape(32, 32)
    tags = {"RescaleSlope": 2, "RescaleIntercept": -1024, "WindowCenter": [40, 900], "WindowWidth": [400, 50]}
    file = dicom(values, kind, VOILUTFunction=function, **tags)
    shown = pydicom.pixels.apply_voi_lut(pydicom.pixels.apply_modality_lut(values, file), file)
    expected = (shown + 1024) / (2 * 4095)
    assert np.allclose(pixels_of(file), 1 - expected if kind == "MONOCHROME1" else expected, atol=1e-5)


def test_a_stated_window_is_in_the_rescaled_units():
    file = dicom(np.uint16([[0, 924, 1124, 4000]]), RescaleIntercept=-1024, RescaleSlope=1)
    assert np.allclose(pixels_of(file, window=(-200, 200)), [0, 0.25, 0.75, 1])


def test_dicom_that_cannot_be_measured_says_why():
    values = np.arange(48, dtype=np.uint16).reshape(3, 4, 4)
    with pytest.raises(robeval.InputError, match="3 frames"):
        pixels_of(dicom(values))
    assert np.allclose(pixels_of(dicom(values), frame=3), values[2] / 4095)
    compressed = dicom(values[0])
    compressed.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1
    compressed.PixelData = pydicom.encaps.encapsulate([b"\xff\xd8\xff\xd9"])
    with pytest.raises(robeval.InputError, match="pylibjpeg-libjpeg"):
        pixels_of(compressed)


def test_no_tag_of_a_patient_reaches_any_output(cli, fashion):
    dicom_folders("scans", twelve_bits(fashion[0][:12]), fashion[1][:12])
    options = SAMPLE, "--data", "scans", "--scale", 1
    results = [cli("evaluate", *options, "--linf", "8/255", "--pairs", 1, "--out", "run"), cli("init", *options)]
    first = next(Path("scans").glob("*/*"))
    first.write_bytes(first.read_bytes()[:-100])
    results.append(cli("inspect", *options))
    assert [result.status for result in results] == [0, 0, 2]
    written = [path.read_bytes() for path in [Path("robeval.toml"), *Path("run").rglob("*.*")]]
    assert not any(b"zzyzx" in content.lower() for content in [*written, str(results).encode()])
