"""DICOM files, through pydicom. Only pixels leave here: no tag, and none of pydicom's messages, which may quote one."""

import io
import warnings
from typing import Any

import numpy as np

from robeval.data.depth import Stored
from robeval.spec import limits
from robeval.spec.errors import InputError
from robeval.spec.recipes import Reading


def is_dicom(start: bytes) -> bool:
    """By the mark after its preamble, or by a first tag of group 2 or 8, as files without one have."""
    has_first_tag = start[:2] in (b"\x02\x00", b"\x08\x00") and start[2:4] <= b"\x20\x00" and start[3:4] == b"\x00"
    return start[128:132] == b"DICM" or (has_first_tag and len(start) >= 132)


def read_dicom(content: bytes, reading: Reading) -> Stored:
    import pydicom  # slow to import

    try:
        with warnings.catch_warnings(action="ignore"):
            return _stored(pydicom.dcmread(io.BytesIO(content), force=True), reading)
    except InputError:
        raise
    except Exception as error:  # pydicom's errors share no base class
        raise InputError(
            f"it is damaged DICOM, or of a kind that pydicom cannot read ({type(error).__name__})"
        ) from None


def _stored(file: Any, reading: Reading) -> Stored:
    from pydicom import pixels, uid

    if not any(key in file for key in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        raise InputError("it is DICOM without a picture, such as a report")
    limits.require_within(file.Rows * file.Columns, limits.PHOTO_PIXELS, "Its pixel count")
    if "TransferSyntaxUID" not in file.file_meta:
        is_implicit, is_little_endian = file.original_encoding
        explicit = uid.ExplicitVRLittleEndian if is_little_endian else uid.ExplicitVRBigEndian
        file.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if is_implicit else explicit
    frame = reading.frame_among(int(file.get("NumberOfFrames") or 1))
    values = _decoded(file, frame)

    kind = file.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        colours = pixels.apply_color_lut(values, file)
        return Stored(colours[..., :3], 0, np.iinfo(colours.dtype).max)
    is_inverted, bits = kind == "MONOCHROME1", file.get("BitsStored") or 16
    black = -(2 ** (bits - 1)) if file.get("PixelRepresentation") else 0
    as_stored = Stored(np.atleast_3d(values), black, black + 2**bits - 1, is_inverted=is_inverted)
    if not kind.startswith("MONOCHROME") or reading.bits:
        return as_stored
    return _windowed(_rescaled(as_stored, file, frame), file, frame, reading)


def _decoded(file: Any, frame: int) -> np.ndarray:
    from pydicom import pixels

    syntax = file.file_meta.TransferSyntaxUID
    try:
        return pixels.pixel_array(file, index=frame)
    except (RuntimeError, NotImplementedError):
        if not syntax.is_transfer_syntax or not syntax.is_compressed:
            raise
    plugins = "pylibjpeg-openjpeg" if "2000" in syntax.name else "pylibjpeg-libjpeg"
    raise InputError(
        f"it is DICOM compressed as {syntax.name}, which no installed decoder could read. "
        f"Try: pip install pylibjpeg {plugins}"
    )


def _part(file: Any, frame: int, name: str) -> Any:
    """Enhanced DICOM keeps a frame's rescale and window in functional groups."""
    groups = [*file.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]]
    groups += file.get("SharedFunctionalGroupsSequence", [])
    return next((group[name][0] for group in groups if group.get(name)), file)


def _rescaled(stored: Stored, file: Any, frame: int) -> Stored:
    """In the modality's units, such as Hounsfield's."""
    from pydicom import pixels

    part = _part(file, frame, "PixelValueTransformationSequence")
    if tables := part.get("ModalityLUTSequence"):
        white = 2 ** tables[0].LUTDescriptor[2] - 1
        return stored._replace(values=pixels.apply_modality_lut(stored.values, file), black=0, white=white)
    slope, intercept = float(part.get("RescaleSlope") or 1), float(part.get("RescaleIntercept") or 0)
    if (slope, intercept) == (1, 0):
        return stored
    black, white = sorted(end * slope + intercept for end in (stored.black, stored.white))
    values = stored.values * slope + intercept
    return stored._replace(values=values, black=black, white=white, step=abs(slope), zero=intercept)


def _windowed(stored: Stored, file: Any, frame: int, reading: Reading) -> Stored:
    """With the file's first window, by the formulas of PS3.3 C.11.2, unless the user gives one."""
    from pydicom import pixels

    part = _part(file, frame, "FrameVOILUTSequence")
    if reading.window:
        return stored
    if tables := file.get("VOILUTSequence"):
        values, white = pixels.apply_voi(stored.values.astype(int), file), 2 ** tables[0].LUTDescriptor[2] - 1
        return stored._replace(values=values, black=0, white=white, step=1, is_window=True)
    if part.get("WindowCenter") is None or not part.get("WindowWidth"):
        return stored
    centre, width = (float(np.ravel(part.get(key))[0]) for key in ("WindowCenter", "WindowWidth"))
    function = part.get("VOILUTFunction") or "LINEAR"
    if function == "SIGMOID":
        values = 0.5 + 0.5 * np.tanh(2 * (stored.values - centre) / width)
        return stored._replace(values=values, black=0, white=1, step=stored.step / width, is_window=True)
    if function == "LINEAR":
        centre, width = centre - 0.5, max(width - 1, 1e-3)
    return stored._replace(black=centre - width / 2, white=centre + width / 2, is_window=True)
