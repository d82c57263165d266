"""onnxruntime sessions that run where they say they do."""

import os
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import onnx
import onnxruntime as ort

from robeval.spec.errors import InputError

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_CUDA_FIX = 'pip uninstall -y onnxruntime && pip install "onnxruntime-gpu[cuda,cudnn]"'

ort.set_default_logger_severity(4)  # faults reach the user as exceptions
ort.disable_telemetry_events()  # for a program that imported onnxruntime before robeval could set its variable


def open_session(model: onnx.ModelProto, provider: str, exact_int8: bool = False) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = _threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its idle threads starve torch's
    # By default, onnxruntime's int8 sums overflow on x86 processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", str(int(exact_int8)))
    providers: list[object] = [_CPU]
    if provider != "cpu" and _CUDA in ort.get_available_providers():
        with redirect_stdout(sys.stderr):  # it prints what it cannot load, which would spoil --json
            ort.preload_dlls()
        providers.insert(0, (_CUDA, {"use_tf32": "0"}))  # TF32's short mantissa would change verdicts
    with tempfile.TemporaryDirectory() as folder:  # a session made from bytes keeps a whole copy of them
        (path := Path(folder, "model.onnx")).write_bytes(model.SerializeToString())
        session = ort.InferenceSession(path, options, providers)
    session.disable_fallback()
    # A CUDA provider that cannot start is dropped with only a warning.
    if provider == "cuda" and not on_cuda(session):
        raise InputError(
            f"--provider cuda cannot be honoured: onnxruntime has no working CUDA provider here. On a machine with an "
            f"NVIDIA driver, run: {_CUDA_FIX}"
        )
    return session


def on_cuda(session: ort.InferenceSession) -> bool:
    return _CUDA in session.get_providers()


def _threads() -> int:
    """onnxruntime ignores the variable by which torch, Ray and job schedulers are limited. 0 is every core."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() else 0
