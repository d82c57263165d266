"""A stand-in for a CUDA card. The numbers are the CPU's; the rules about where tensors lie are CUDA's.

A tensor on the card is of a subclass, which torch's operators hand on. An operator refuses to mix it with a tensor on
the host, unless that is a single number or an index. TorchScript's own steps are beyond its sight.
"""

from contextlib import contextmanager

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

import robeval.models.torch_runtime

_CROSSING = {"copy_", "view_as", "expand_as", "backward", "grad", "__get__", "__set__"}


class OnCard(torch.Tensor):
    device, is_cpu, is_cuda = torch.device("cuda"), False, True

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        is_indexed = name in ("__getitem__", "__setitem__", "index_put", "index_put_") and isinstance(args[0], cls)
        operands = tree_leaves(args[2:] * (name != "__setitem__") if is_indexed else (args, kwargs))
        if name not in _CROSSING and any(type(value) is torch.Tensor and value.ndim for value in operands):
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu ({name})")
        result = super().__torch_function__(func, types, args, kwargs)
        is_gradient = func == torch.Tensor.grad.__get__ and result is not None
        return result.as_subclass(cls) if is_gradient else result


def moved(tensor, to_card):
    with torch._C.DisableTorchFunction():
        return (
            tensor
            if isinstance(tensor, OnCard) == to_card
            else tensor.clone().as_subclass(OnCard if to_card else torch.Tensor)
        )


class Transfers(TorchFunctionMode):
    """Whatever names the device: `to`, `cpu`, and the functions that make tensors."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if func is torch.Tensor.cpu:
            return moved(args[0], False)
        device = kwargs.pop("device", None)
        if func is torch.Tensor.to and args[1:] and isinstance(args[1], torch.Tensor):
            device, args = args[1].device, (args[0], args[1].dtype)
        elif func is torch.Tensor.to and args[1:] and isinstance(args[1], str | torch.device):
            device, args = args[1], (args[0], (args[2:] and args[2]) or args[0].dtype)
        result = func(*args, **kwargs)
        return result if device is None else moved(result, torch.device(device).type == "cuda")


@contextmanager
def card():
    import torch._dynamo  # asks for the driver if it is first imported later

    load, call = robeval.models.torch_runtime.load_module, robeval.models.torch_runtime._call

    def called(module, inputs):
        if isinstance(inputs, OnCard) != getattr(module, "is_on_card", False):
            raise RuntimeError("Expected all tensors to be on the same device, but the module lies on another")
        outputs = call(module, moved(inputs, False))
        return tree_map_only(torch.Tensor, lambda output: moved(output, isinstance(inputs, OnCard)), outputs)

    def loaded(source, device="cpu"):
        module = load(source)
        vars(module)["is_on_card"] = torch.device(device).type == "cuda"
        return module

    memory = {"reset_peak_memory_stats": None, "memory_allocated": 0, "max_memory_allocated": 2**23}
    with pytest.MonkeyPatch.context() as patch, Transfers():
        for name, value in {"is_available": True, "mem_get_info": (2**30, 2**30), **memory}.items():
            patch.setattr(torch.cuda, name, lambda *_, value=value: value)
        patch.setattr(torch.optim.Optimizer, "_accelerator_graph_capture_health_check", lambda _: None, raising=False)
        patch.setattr(robeval.models.torch_runtime, "load_module", loaded)
        patch.setattr(robeval.models.torch_runtime, "_call", called)
        yield
