from contextlib import nullcontext
from itertools import count

import numpy as np
import onnxruntime
import pytest
import torch

import robeval
from robeval.defences.trainee import Trainee
from robeval.engine.jobs import Images, Job, Sweeping
from robeval.engine.worker import Worker
from robeval.models.twin.twin import Twin
from robeval.search.model import SearchModel
from robeval.spec.task import Task
from tests import builders
from tests.builders import SAMPLE, SAMPLE_SCRIPT
from tests.card import card
from tests.exports import Export, shipped
from tests.test_attacks import PAIRS, SHORT
from tests.test_dead_layers import thresholding_model

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


@needs_no_gpu
def test_cuda_that_cannot_be_had_is_refused_with_the_fix(refused):
    refused("onnxruntime-gpu", "interpolate", "--provider", "cuda")
    for verb in (["interpolate"], ["attack", "--pixels", 1]):
        refused("CUDA build of torch", *verb, "--device", "cuda")


@needs_no_gpu
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_listed_provider_that_does_not_start_is_no_silent_cpu_run(cli, refused, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: print("Failed to load libcudnn"))
    refused("cannot be honoured", "interpolate", "--provider", "cuda")
    result = cli("interpolate", "--pairs", 2, "--limit", 20, "--json")
    assert "ONNX on cpu" in result.err and result.json["status"] == "complete"


@pytest.mark.parametrize("model", [SAMPLE, SAMPLE.with_stem("fashion_cnn_hardened")])
def test_the_twins_constants_follow_it_to_another_device(model):
    """torch's meta device refuses to mix with the CPU, as a GPU does."""
    network = next(builders.subject_of(model).classifier.runtime.networks(torch.device("meta")))
    x = torch.zeros(5, 1, 28, 28, device="meta", requires_grad=True)
    assert torch.autograd.grad(network(x).sum(), x)[0].device.type == "meta"


def test_batches_halve_when_memory_runs_out(fashion):
    pixels = builders.as_pixels(fashion[0])
    model = SearchModel(builders.subject_of(SAMPLE).classifier, pixels[:4])
    expected = model.gradient(torch.from_numpy(pixels), lambda logits, _: logits[:, 0])[1]

    def cramped(logits, _):
        if len(logits) > 10:
            raise torch.OutOfMemoryError
        return logits[:, 0]

    assert torch.allclose(model.gradient(torch.from_numpy(pixels), cramped)[1], expected, atol=1e-4)
    assert model.batch == 8


def test_decoding_ahead_changes_no_result(fashion, monkeypatch):
    monkeypatch.setattr("robeval.engine.shards.Shards.size", 9)
    options = {"data": fashion[0], "labels": fashion[1], "linf": "3/255", "method": "fgsm"}
    plain = builders.attack(SAMPLE, **options)
    monkeypatch.setattr("robeval.engine.worker.Worker.uses_gpu", True)
    assert builders.attack(SAMPLE, **options).tables["attacks"].equals(plain.tables["attacks"])


@pytest.fixture
def gpu():
    """The real one where there is one, else the stand-in."""
    with nullcontext() if torch.cuda.is_available() else card():
        yield


def on_both_devices(model, **options):
    cpu, gpu = (builders.attack(model, device=device, scale=1, images=False, **options) for device in ("cpu", "cuda"))
    assert gpu.record["device"]["twin"] == "cuda" and gpu.facts["searched"]["on_gpu"].all()
    assert (cpu.tables["attacks"].status != gpu.tables["attacks"].status).sum() <= 1
    return gpu


def test_the_stand_in_has_cudas_rules():
    with card():
        host, away = torch.ones(3), torch.ones(3, device="cuda")
        assert (away[host.long()] * host[0]).sum().device.type == "cuda" and away.cpu().numpy().sum() == 3
        for fault in (lambda: away + host, lambda: host[away.long()], lambda: torch.cat([away, host]), away.numpy):
            with pytest.raises((RuntimeError, TypeError), match="cuda:0"):
                fault()


@pytest.mark.parametrize("model", [SAMPLE, SAMPLE_SCRIPT])
@pytest.mark.parametrize(("method", "norm"), PAIRS)
def test_a_gpu_gives_the_cpus_verdicts(model, method, norm, fashion, gpu):
    budget = {"pixels": "1", "linf": "3/255", "l2": "0.3"}[norm]
    method = f"{method}:{SHORT.get(method, '')}"
    on_both_devices(model, data=fashion[0][:5], labels=fashion[1][:5], method=method, **{norm: budget})


@pytest.mark.parametrize("kind", ["linf", "l2", "pixels"])
def test_breaking_points_on_a_gpu(kind, fashion, gpu):
    options = {"data": fashion[0][:2], "scale": 1, "images": False, "threat": kind, "effort": "thorough"}
    cpu, other = (builders.attack(SAMPLE, device=device, **options).tables["breaking"] for device in ("cpu", "cuda"))
    assert other.breaking_point.to_numpy() == pytest.approx(cpu.breaking_point.to_numpy(), rel=0.02)


def test_many_classes_and_several_pixels_on_a_gpu(gpu):
    path, _, _, pixels, _ = builders.linear((3, 6, 6), 200, 6)
    on_both_devices(path, data=pixels, pixels=2, linf="1/255", effort="quick")
    on_both_devices(path, data=pixels, pixels=2, l2=0.5, target=3, effort="quick")


@pytest.mark.parametrize("form", ["ONNX", "ONNX of batch 1"])
def test_an_ensemble_on_a_gpu(form, fashion, gpu):
    path = shipped(Export(["rounded, then clipped"], to_scores="sharp softmax", ensemble="stacked"), form)
    on_both_devices(path, data=fashion[0][:5], linf="3/255", effort="quick")


@pytest.mark.parametrize("threat", [{"linf": 0.05}, {"l2": 0.05}, {"pixels": 2}])
def test_flat_gradients_are_searched_black_box_on_a_gpu(threat, gpu):
    path, pixels = thresholding_model("Where")
    run = on_both_devices(path, data=pixels[:4], effort="quick", **threat)
    assert any("black-box" in entry["reason"] for entry in run.record["passes"])


def test_hardening_on_a_gpu(fashion, gpu, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    training = Trainee.__call__
    monkeypatch.setattr(Trainee, "__call__", lambda *call: torch.backends.cudnn.allow_tf32 or training(*call))
    defences = {"drop_max": True, "conformity": True, "adversarial": "linf:8/255", "epochs": 2}
    options = {"data": builders.SAMPLE_DATA, "linf": "8/255", "pairs": 2, "limit": 60, "effort": "quick"}
    compared = robeval.harden(SAMPLE, output="new.onnx", device="cuda", **defences, **options)
    assert compared.to_json()["changes"]["new.onnx"]["linf:8/255"]["value"] > 0


@pytest.mark.parametrize("calls_that_work", [0, 12])
@pytest.mark.parametrize("fault", [torch.OutOfMemoryError, RuntimeError])
def test_a_twin_that_fails_on_the_gpu_runs_on_the_cpu_or_not_at_all(
    fault, calls_that_work, cli, small, gpu, monkeypatch
):
    work = "attack", *small, "--linf", "4/255", "--json"
    expected = cli(*work, "--device", "cpu").json["metrics"]
    forward, calls = Twin.forward, count()

    def failing(twin, pixels):
        if pixels.is_cuda and next(calls) >= calls_that_work:
            raise fault("no kernel image")
        return forward(twin, pixels)

    monkeypatch.setattr(Twin, "forward", failing)
    result = cli(*work)
    assert (result.status, result.json["metrics"]) == (0, expected)
    assert [check["name"] for check in result.json["checks"]] == ["gpu-failed"]
    calls = count()
    result = cli(*work, "--device", "cuda")
    assert result.status == 2 and "no kernel image" in result.err


def test_a_run_resumes_only_on_its_own_device(cli, refused, small, gpu):
    work = "attack", *small, "--linf", "4/255", "--method", "fgsm", "--out", "run", "--device"
    assert cli(*work, "cpu").status == 0
    refused("differs in: device", *work, "cuda")


def test_sweeps_fill_a_gpus_batches(monkeypatch):
    path, _, _, pixels, labels = builders.linear((3, 224, 224), 3, 4)
    runtime = (classifier := builders.subject_of(path, data=pixels, scale=1).classifier).runtime
    sizes, run = [], runtime.session.run
    monkeypatch.setattr(runtime.session, "run", lambda names, feed: sizes.append(len(feed["x"])) or run(names, feed))
    monkeypatch.setattr(runtime, "runs_on", "cuda")
    Job("", Sweeping(100), Task(), np.arange(1), Images(np.arange(2), pixels[:2], labels[:2]))(
        Worker(classifier, pixels)
    )
    assert max(sizes) >= 32


@needs_gpu
@pytest.mark.skipif("CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="no onnxruntime-gpu")
def test_the_cuda_provider_gives_the_cpus_areas():
    cpu, gpu = (robeval.interpolate(provider=provider, pairs=50) for provider in ("cpu", "cuda"))
    assert gpu.record["device"]["model"] == "cuda"
    assert gpu.metrics["interference_area"] == pytest.approx(cpu.metrics["interference_area"], abs=0.01)
