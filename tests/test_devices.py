import onnxruntime
import pytest
import torch

import robeval
from robeval.engine.searcher import Searcher
from robeval.spec.methods import KINDS
from tests import builders
from tests.builders import SAMPLE, SAMPLE_SCRIPT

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
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    refused("cannot be honoured", "interpolate", "--provider", "cuda")
    assert "ONNX on cpu" in cli("interpolate", "--pairs", 2, "--limit", 20).err


@pytest.mark.parametrize("model", [SAMPLE, SAMPLE.with_stem("fashion_cnn_hardened")])
def test_the_twins_constants_follow_it_to_another_device(model):
    """torch's meta device refuses to mix with the CPU, as a GPU does."""
    network = next(builders.subject_of(model).classifier.runtime.networks(torch.device("meta")))
    x = torch.zeros(5, 1, 28, 28, device="meta", requires_grad=True)
    assert torch.autograd.grad(network(x).sum(), x)[0].device.type == "meta"


def test_batches_halve_when_memory_runs_out(fashion):
    pixels = builders.as_pixels(fashion[0])
    searcher = Searcher(builders.subject_of(SAMPLE).classifier, pixels[:4])
    expected = searcher.gradient(torch.from_numpy(pixels), lambda logits, _: logits[:, 0])[1]

    def cramped(logits, _):
        if len(logits) > 10:
            raise torch.OutOfMemoryError
        return logits[:, 0]

    assert torch.allclose(searcher.gradient(torch.from_numpy(pixels), cramped)[1], expected, atol=1e-4)
    assert searcher.batch == 8


def test_decoding_ahead_changes_no_result(fashion, monkeypatch):
    monkeypatch.setattr("robeval.engine.shards.Shards.size", 9)
    options = {"data": fashion[0], "labels": fashion[1], "linf": "3/255", "method": "fgsm"}
    plain = builders.attack(SAMPLE, **options)
    monkeypatch.setattr("robeval.engine.worker.Worker.uses_gpu", True)
    assert builders.attack(SAMPLE, **options).tables["attacks"].equals(plain.tables["attacks"])


@needs_gpu
@pytest.mark.parametrize("model", [SAMPLE, SAMPLE_SCRIPT])
@pytest.mark.parametrize(("method", "norm"), [(name, norm) for name, kind in KINDS.items() for norm in kind.norms])
def test_a_gpu_gives_the_cpus_verdicts(model, method, norm, fashion):
    budget = {"pixels": "1", "linf": "3/255", "l2": "0.3"}[norm]
    options = {"data": fashion[0][:16], "labels": fashion[1][:16], "scale": 1, "method": method, norm: budget}
    cpu, gpu = (builders.attack(model, device=device, **options) for device in ("cpu", "cuda"))
    assert gpu.record["device"]["twin"] == "cuda"
    assert (cpu.tables["attacks"].status != gpu.tables["attacks"].status).sum() <= 1


@needs_gpu
def test_hardening_on_a_gpu():
    defences = {"drop_max": True, "conformity": True, "adversarial": "linf:8/255", "epochs": 3}
    compared = robeval.harden(SAMPLE, data=builders.SAMPLE_DATA, output="new.onnx", device="cuda", **defences)
    assert compared.to_json()["changes"]["new.onnx"]["linf:8/255"]["value"] > 0


@needs_gpu
@pytest.mark.skipif("CUDAExecutionProvider" not in onnxruntime.get_available_providers(), reason="no onnxruntime-gpu")
def test_the_cuda_provider_gives_the_cpus_areas():
    cpu, gpu = (robeval.interpolate(provider=provider, pairs=50) for provider in ("cpu", "cuda"))
    assert gpu.record["device"]["model"] == "cuda"
    assert gpu.metrics["interference_area"] == pytest.approx(cpu.metrics["interference_area"], abs=0.01)
