"""A grammar of exports that leave a model's decisions alone: fronts, then the model, then tails."""

import warnings

import torch
import torch.nn.functional as F
from hypothesis import strategies as st

from tests import builders


def top(scores):
    return scores.max(1, keepdim=True).values


# On pixels in [0, 1]. The last three round to 8 bits, which changes no image that can be saved.
FRONTS = {
    "clip": lambda x: x.clamp(0, 1),
    "hardtanh": lambda x: F.hardtanh(x, 0.0, 1.0),
    "relu": torch.relu,
    "relu from above": lambda x: 1 - torch.relu(1 - x),
    "abs": torch.abs,
    "root, squared": lambda x: x.sqrt() ** 2,
    "root of the square": lambda x: (x * x).sqrt(),
    "where": lambda x: torch.where(x > 0, x, torch.zeros_like(x)),
    "max and min": lambda x: torch.minimum(torch.maximum(x, torch.zeros_like(x)), torch.ones_like(x)),
    "tangent and back": lambda x: x.tan().atan(),
    "detached": lambda x: x.detach(),
    "rounded, then clipped": lambda x: F.hardtanh((x * 255).round(), 0.0, 255.0) / 255,
    "floored, then relu": lambda x: (x * 255 + 0.5).floor().relu() / 255,
    "through bytes": lambda x: (x * 255).round().to(torch.uint8).float() / 255,
}
ON_LOGITS = {
    "times 1,000": lambda z: z * 1000,
    "scaled in place": lambda z: z.mul_(30),
    "shifted": lambda z: z + 7,
    "less the largest": lambda z: z - top(z),
    "normalised": F.normalize,
    "log-softmax": lambda z: z.log_softmax(1),
    "reshaped": lambda z: z.unsqueeze(2).flatten(1),
}
TO_SCORES = {
    "softmax": lambda z: z.softmax(1),
    "sharp softmax": lambda z: (50 * z).softmax(1),
    "softmax by hand": lambda z: (z - top(z)).exp() / (z - top(z)).exp().sum(1, keepdim=True),
    "mean of two temperatures": lambda z: ((5 * z).softmax(1) + (20 * z).softmax(1)) / 2,
    "exp": lambda z: (z - top(z)).exp(),
    "one-hot by comparison": lambda z: (z >= top(z)).float(),
    "one-hot by argmax": lambda z: F.one_hot(z.argmax(1), z.shape[1]).float(),
    "one-hot by scatter": lambda z: torch.zeros_like(z).scatter_(1, z.argmax(1, keepdim=True), 1.0),
}
ON_SCORES = {
    "percent": lambda p: 100 * p,
    "masked": lambda p: p * (p >= top(p)),
    "small ones dropped": lambda p: torch.where(p > 0.01, p, torch.zeros_like(p)),
    "cubed": lambda p: p**3,
    "renormalised": lambda p: p / p.sum(1, keepdim=True),
    "smoothed": lambda p: 0.9 * p + 0.01,
    "softmax again": lambda p: p.softmax(1),
    "rounded": lambda p: (p * 1e4).round() / 1e4,
}
# From a member, which gives scores, and the pixels. Every member has the same weights.
ENSEMBLES = {
    "alone": lambda member, x: member(x),
    "weighted": lambda member, x: 0.7 * member(x) + 0.3 * member(x + 0),
    "stacked": lambda member, x: torch.stack([member(x), member(x + 0), member(x * 1)]).mean(0),
    "in one batch": lambda member, x: member(torch.cat([x, x])).reshape(2, -1, 10).mean(0),
    "by the maximum": lambda member, x: torch.maximum(member(x), member(x + 0)),
}


def some_of(table, most):
    return st.lists(st.sampled_from(list(table)), max_size=most)


exports = st.fixed_dictionaries(
    {
        "fronts": some_of(FRONTS, 2),
        "on_logits": some_of(ON_LOGITS, 2),
        "to_scores": st.sampled_from(list(TO_SCORES)),
        "ensemble": st.just("alone") | st.sampled_from(list(ENSEMBLES)),
        "on_scores": some_of(ON_SCORES, 2),
    }
)


class Export(torch.nn.Module):
    def __init__(self, fronts=(), on_logits=(), to_scores=None, ensemble="alone", on_scores=()):
        super().__init__()
        self.model, self.ensemble = builders.sample_module(), ENSEMBLES[ensemble]
        self.fronts, self.endings = [FRONTS[name] for name in fronts], [ON_SCORES[name] for name in on_scores]
        self.tails = [ON_LOGITS[name] for name in on_logits] + ([TO_SCORES[to_scores]] if to_scores else [])

    def forward(self, x):
        scores = self.ensemble(lambda x: applied(self.tails, self.model(x)), applied(self.fronts, x))
        return applied(self.endings, scores)


def applied(functions, values):
    for function in functions:
        values = function(values)
    return values


def shipped(module, form, shape=(1, 28, 28)):
    """As a file: "ONNX", "ONNX of batch 1" or "TorchScript"."""
    if form == "TorchScript":
        with warnings.catch_warnings(action="ignore"):
            builders.save_script(builders.trace(module.eval(), torch.rand(2, *shape), check_trace=False), "model.pt")
        return "model.pt"
    free = {"input_names": ["x"], "dynamic_axes": {"x": {0: "N"}}} if form == "ONNX" else {}
    return builders.export(module, (1, *shape), dynamo=False, **free)
