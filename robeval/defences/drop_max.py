"""Drop-max pooling as a torch layer (Xian, Kosheleva, Ceberio and Kreinovich; Sun et al. 2022)."""

import math

from torch import Tensor, nn

from robeval.models.twin.drop_max import drop_max

Pair = int | tuple[int, int]


class DropMaxPool2d(nn.Module):
    """Like `nn.MaxPool2d`, but it passes over the `k` largest values of each window.

    Whatever happens to any k values of a window y(1) ≤ ... ≤ y(n), the output stays within [y(n − 2k), y(n)].
    That bounds one window, and certifies no network.
    """

    def __init__(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        ceil_mode: bool = False,
        k: int = 1,
    ) -> None:
        super().__init__()
        kernel = _both(kernel_size)
        if not 0 <= 2 * k < math.prod(kernel):
            raise ValueError(f"Dropping {k} values needs a window of at least {2 * k + 1}, not {kernel}.")
        self.k = k
        self.geometry = {
            "kernel_shape": kernel,
            "strides": _both(stride or kernel_size),
            "pads": _both(padding) * 2,
            "dilations": _both(dilation),
            "ceil_mode": ceil_mode,
        }

    def forward(self, x: Tensor) -> Tensor:
        return drop_max(x, self.k, **self.geometry) if x.ndim == 4 else self.forward(x.view(1, *x.shape[-3:]))[0]

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in {**self.geometry, "k": self.k}.items())


def _both(value: Pair) -> list[int]:
    return [value, value] if isinstance(value, int) else list(value)
