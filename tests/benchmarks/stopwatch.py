"""Runs one command, or one call of the Python API, and prints where its time went, as JSON.

python -m tests.benchmarks.stopwatch cli ARGUMENT...
python -m tests.benchmarks.stopwatch api VERB "[[ARGUMENT, ...], {KEYWORD: VALUE, ...}]"
"""

import builtins
import json
import re
import sys
import threading
import time
from collections import Counter
from functools import wraps
from pathlib import Path

# What each function's time counts as, but for that of the others within it. They are wrapped as they are imported.
PHASES = {
    "onnxruntime": {"InferenceSession.run": "model", "InferenceSession.__init__": "loading"},
    "torch": {"autograd.grad": "model", "Tensor.backward": "model"},
    "robeval.models.twin.graph": {"Graph.__call__": "model"},
    "robeval.models.torch_runtime": {"_call": "model"},
    "robeval.models.onnx_file": {"read_onnx": "loading"},
    "robeval.search.model": {"SearchModel.__init__": "loading"},
    "robeval.data.dataset": {"Dataset.pixels": "loading", "Dataset.sha256": "loading"},
    "robeval.runs.store": {"Store.save": "writing", "Store.update": "writing"},
    "robeval.report.writing": {"write_run": "writing", "write_comparison": "writing"},
}
seconds, stack = Counter(), []


def timed(function, phase):
    @wraps(function)
    def call(*arguments, **keywords):
        if threading.current_thread() is not threading.main_thread():
            return function(*arguments, **keywords)
        stack.append(phase)
        started = time.perf_counter()
        try:
            return function(*arguments, **keywords)
        finally:
            spent = time.perf_counter() - started
            seconds[stack.pop()] += spent
            seconds[stack[-1] if stack else "outside"] -= spent

    return call


def importing(name, *arguments, plain=builtins.__import__, **keywords):
    is_new = name not in sys.modules
    module = (timed(plain, "start-up") if is_new else plain)(name, *arguments, **keywords)
    for path, phase in PHASES.pop(name, {}).items() if is_new else ():
        *owner, attribute = path.split(".")
        owner = getattr(sys.modules[name], owner[0]) if owner else sys.modules[name]
        setattr(owner, attribute, timed(getattr(owner, attribute), phase))
    return module


if __name__ == "__main__":
    builtins.__import__ = importing
    import robeval

    if sys.argv[1] == "cli":
        from robeval.cli import main

        sys.argv = ["robeval", *sys.argv[2:], "--quiet", "--json"]
        try:
            main()
        except SystemExit as stop:
            assert stop.code in (0, 1)
    else:
        arguments, keywords = json.loads(sys.argv[3])
        getattr(robeval, sys.argv[2])(*arguments, **keywords)
    # getrusage would count the parent's memory too.
    kilobytes = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    print(json.dumps({**seconds, "megabytes": int(kilobytes) / 1024}))
