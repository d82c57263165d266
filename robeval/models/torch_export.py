"""Exports a torch module to ONNX."""

import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx
import torch


def exported(module: torch.nn.Module, example: torch.Tensor, outputs: list[str], any_batch: bool) -> onnx.ModelProto:
    options: dict[str, Any] = {"input_names": ["input"], "output_names": outputs}
    options["dynamic_axes"] = {"input": {0: "batch"}} if any_batch else None
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"), _without_stdout():
        path = Path(folder) / "model.onnx"
        torch.onnx.export(module, (example,), path, dynamo=False, opset_version=17, **options)  # dynamo takes no script
        return onnx.load(path)


@contextmanager
def _without_stdout() -> Iterator[None]:
    """A failed export prints its whole graph from C++, which would land among the JSON."""
    sys.stdout.flush()
    original = os.dup(1)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(original, 1)
        os.close(original)
