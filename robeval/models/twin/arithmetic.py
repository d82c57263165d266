"""Element-wise operators, reductions and matrix products."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from robeval.models.twin.registry import OPERATORS, Ints, ints, operator, require, straight_through

OPERATORS.update(
    Abs=torch.abs,
    Acos=torch.acos,
    Acosh=torch.acosh,
    Add=torch.add,
    And=torch.logical_and,
    Asin=torch.asin,
    Asinh=torch.asinh,
    Atan=torch.atan,
    Atanh=torch.atanh,
    BitwiseAnd=torch.bitwise_and,
    BitwiseNot=torch.bitwise_not,
    BitwiseOr=torch.bitwise_or,
    BitwiseXor=torch.bitwise_xor,
    Ceil=lambda x: straight_through(x, torch.ceil),
    Cos=torch.cos,
    Cosh=torch.cosh,
    Div=lambda a, b: a / b if a.is_floating_point() else torch.div(a, b, rounding_mode="trunc"),
    Equal=torch.eq,
    Erf=torch.erf,
    Exp=torch.exp,
    Expm1=torch.expm1,
    Floor=lambda x: straight_through(x, torch.floor),
    Greater=torch.gt,
    GreaterOrEqual=torch.ge,
    IsInf=lambda x, detect_negative=1, detect_positive=1: (
        (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))
    ),
    IsNaN=torch.isnan,
    Less=torch.lt,
    LessOrEqual=torch.le,
    Log=torch.log,
    Log1p=torch.log1p,
    MatMul=torch.matmul,
    Max=lambda *xs: functools.reduce(torch.maximum, xs),
    Mean=lambda *xs: functools.reduce(torch.add, xs) / len(xs),
    Min=lambda *xs: functools.reduce(torch.minimum, xs),
    Mod=lambda a, b, fmod=0: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    Mul=torch.mul,
    Neg=torch.neg,
    Not=torch.logical_not,
    Or=torch.logical_or,
    Pow=lambda base, exponent: torch.pow(base, exponent).to(base.dtype),
    Reciprocal=torch.reciprocal,
    Round=lambda x: straight_through(x, torch.round),
    Sign=lambda x: straight_through(x, torch.sign),
    Sin=torch.sin,
    Sinh=torch.sinh,
    Sqrt=torch.sqrt,
    Sub=torch.sub,
    Sum=lambda *xs: functools.reduce(torch.add, xs),
    Tan=torch.tan,
    Where=torch.where,
    Xor=torch.logical_xor,
)

OPERATORS.update(
    Celu=F.celu,
    Elu=F.elu,
    Gelu=F.gelu,
    HardSigmoid=lambda x, alpha=0.2, beta=0.5: F.hardtanh(alpha * x + beta, 0, 1),
    HardSwish=F.hardswish,
    LeakyRelu=lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    Mish=F.mish,
    PRelu=lambda x, slope: torch.where(x < 0, slope * x, x),
    Relu=torch.relu,
    Selu=lambda x, alpha=1.6732632, gamma=1.050701: gamma * F.elu(x, alpha),
    Sigmoid=torch.sigmoid,
    Softplus=F.softplus,
    Softsign=F.softsign,
    Swish=lambda x, alpha=1.0: F.silu(x) if alpha == 1 else x * torch.sigmoid(alpha * x),
    Tanh=torch.tanh,
    ThresholdedRelu=lambda x, alpha=1.0: F.threshold(x, alpha, 0),
)


@operator("Clip")
def clip(x: Tensor, min: Tensor | float | None = None, max: Tensor | float | None = None) -> Tensor:
    low, high = (bound.item() if isinstance(bound, Tensor) else bound for bound in (min, max))
    if low is not None and high is not None and low < high and x.is_floating_point():
        return F.hardtanh(x, low, high)  # its gradient takes one pass, where clamp's takes four
    return x if low is None and high is None else x.clamp(low, high)


def _softmax(function: Callable[[Tensor, int], Tensor], x: Tensor, *, opset: int, axis: int | None = None) -> Tensor:
    if opset >= 13:
        return function(x, -1 if axis is None else axis)
    return function(x.flatten(1 if axis is None else axis), -1).reshape(x.shape)


def _reduce(
    function: Callable[..., Tensor],
    x: Tensor,
    axes: Ints | None = None,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    over = ints(axes)
    require(x.numel() or function not in (torch.amax, torch.amin), "an empty set")
    if not over and noop_with_empty_axes:
        return function(x[None], [0], False).to(x.dtype)
    return function(x, over or list(range(x.ndim)), bool(keepdims)).to(x.dtype)


def _product(x: Tensor, axes: list[int], keep: bool) -> Tensor:
    for axis in sorted((axis % x.ndim for axis in axes), reverse=True):
        x = x.prod(axis, keep)
    return x


OPERATORS.update(
    Softmax=functools.partial(_softmax, torch.softmax),
    LogSoftmax=functools.partial(_softmax, torch.log_softmax),
    ReduceL1=functools.partial(_reduce, lambda x, axes, keep: x.abs().sum(axes, keep)),
    ReduceL2=functools.partial(_reduce, lambda x, axes, keep: torch.linalg.vector_norm(x, 2, axes, keep)),
    ReduceLogSumExp=functools.partial(_reduce, torch.logsumexp),
    ReduceMax=functools.partial(_reduce, torch.amax),
    ReduceMean=functools.partial(_reduce, torch.mean),
    ReduceMin=functools.partial(_reduce, torch.amin),
    ReduceProd=functools.partial(_reduce, _product),
    ReduceSum=functools.partial(_reduce, torch.sum),
    ReduceSumSquare=functools.partial(_reduce, lambda x, axes, keep: x.square().sum(axes, keep)),
)


@operator("Gemm")
def gemm(
    a: Tensor, b: Tensor, c: Tensor | None = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Tensor:
    require(a.ndim == b.ndim == 2, "operands that are not matrices")
    a, b = a.T if transA else a, b.T if transB else b
    return alpha * (a @ b) if c is None else torch.addmm(c, a, b, beta=beta, alpha=alpha)


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands)


@operator("CumSum")
def cumulative_sum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    along = int(axis)
    sums = x.flip(along).cumsum(along, dtype=x.dtype).flip(along) if reverse else x.cumsum(along, dtype=x.dtype)
    return sums - x if exclusive else sums


@operator("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    outputs: int,
    scale: float | None = None,
    is_causal: int = 0,
    softcap: float = 0,
    qk_matmul_output_mode: int = 0,
) -> Tensor:
    require(q.ndim == 4 and q.shape[1] == k.shape[1], "packed or grouped heads")
    require(outputs == 1 and not is_causal and not softcap, "a language model's options")
    return F.scaled_dot_product_attention(q, k, v, mask, scale=scale)
