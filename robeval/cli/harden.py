"""`robeval harden`."""

from typing import TYPE_CHECKING, Any

import click

import robeval
from robeval.cli.command import command
from robeval.cli.compare import show_comparison
from robeval.cli.options import ATTACKS, DATA, LAYERS, MODEL, RUN, SWEEPS, Group, flag, option

if TYPE_CHECKING:
    from robeval.cli.terminal import Terminal

_HARDENING: Group = "Hardening", [
    option("--output", "NEW.onnx", "Where to write the hardened model."),
    option("--test-data", "PATH", "Images for the comparison. Default: the test split, else a holdout."),
    option("--test-labels", "FILE", "Their labels, where --labels would be needed."),
    flag("--drop-max", "Pool the second-largest value instead of the largest."),
    option("--pool", "NAME|all", "The pooling layers to change; may be repeated. Default: the first.", multiple=True),
    option("--drop", "K", "How many of the largest values to drop. Default: 1."),
    flag("--conformity", "Add a loss that draws each class's features together."),
    option("--conformity-weight", "X", "Default: 0.3."),
    option("--adversarial", "THREAT", "Train on attacked images, such as linf:2/255 or pixels:5."),
    flag("--from-scratch", "Start from fresh weights."),
    option("--snapshots", "75,85,95,99", "Also save the model as training accuracy reaches each."),
    option("--epochs", "N", "Default: 15, or more on few images."),
    option("--learning-rate", "X", "The peak step, as a share of each layer's weights. Default: 0.02."),
]  # fmt: skip


@command(_HARDENING, DATA, MODEL, ("Attacks of the comparison", ATTACKS[1]), SWEEPS, LAYERS, RUN)
@click.argument("model")
def harden(terminal: "Terminal", **options: Any) -> None:
    """Fine-tune a model with a defence, and measure the result.

    Example: robeval harden model.onnx --data train/ --test-data test/ --drop-max --output new.onnx
    """
    compared = robeval.harden(progress=terminal, **options)
    if terminal.finish(compared):
        show_comparison(terminal, compared)
        terminal.line(f"Model: {options['output']}")
