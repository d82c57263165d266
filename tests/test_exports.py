"""The same decisions get the same result, however the model was exported."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from robeval.search.model import SearchModel
from tests import builders
from tests.builders import SAMPLE, attack, node, survivors
from tests.exports import ENSEMBLES, FRONTS, ON_LOGITS, ON_SCORES, TO_SCORES, Export, exports, shipped

nn = torch.nn
THREATS = {"linf": "4/255", "l2": 0.3, "pixels": 2}
FORMS = ["ONNX", "ONNX of batch 1", "TorchScript"]


@pytest.fixture(scope="module")
def counts(fashion, tmp_path_factory):
    def of(model):
        options = {"data": fashion[0][:40], "labels": fashion[1][:40], "scale": 1, "images": False}
        run = attack(model, out=tmp_path_factory.mktemp("run"), **options, **THREATS)
        assert run.status == "complete", run.checks
        return np.array([run.metrics[f"{norm}:{budget}"]["count"] for norm, budget in THREATS.items()])

    plain = of(SAMPLE)
    assert (plain > 5).all() and (plain < 30).all()
    return lambda model: of(model) - plain


@settings(max_examples=10)
@given(exports, st.booleans())
@example({"fronts": ["clip"], "to_scores": "sharp softmax", "on_scores": ["percent"]}, False)
@example({"fronts": ["through bytes"], "to_scores": "one-hot by argmax", "ensemble": "stacked"}, True)
def test_any_export_leaves_at_most_one_more_survivor(counts, export, has_fixed_batch):
    for form in (FORMS[has_fixed_batch], "TorchScript"):
        assert counts(shipped(Export(**export), form)).max() <= 1, form


SINGLES = [
    *({"fronts": [name]} for name in FRONTS),
    *({"on_logits": [name]} for name in ON_LOGITS),
    *({"to_scores": name} for name in TO_SCORES),
    *({"to_scores": "sharp softmax", "on_scores": [name]} for name in ON_SCORES),
    *({"to_scores": "sharp softmax", "ensemble": name} for name in ENSEMBLES),
]


@pytest.mark.parametrize("export", SINGLES, ids=lambda export: str([*export.values()][-1]).strip("[']"))
def test_each_front_and_tail_keeps_the_plain_models_gradient(export):
    """On noise, a third of which is black and a third white."""
    pixels = np.random.default_rng(0).integers(-255, 510, (4, 1, 28, 28)).clip(0, 255).astype(np.float32) / 255
    x = torch.tensor(pixels, requires_grad=True)
    classes = builders.sample_module()(x).topk(2).indices
    [truth] = torch.autograd.grad(builders.sample_module()(x).gather(1, classes).diff().sum(), x)
    for form in FORMS:
        search_model = SearchModel(
            builders.subject_of(shipped(Export(**export), form), data=pixels, scale=1).classifier, pixels
        )
        _, gradient = search_model.gradient(
            x.detach(), lambda logits, part: logits.gather(1, classes[part]).diff()[:, 0]
        )
        assert torch.cosine_similarity(gradient.flatten(), truth.flatten(), 0) > 0.95, form


ONNX_TAILS = {
    "Hardmax": ([node("Hardmax", ["logits"], ["y"])], {}),
    "whole numbers": (
        [node("ArgMax", ["logits"], ["top"], axis=1, keepdims=0), node("OneHot", ["top", "ten", "hot"], ["y"])],
        {"ten": np.array(10), "hot": np.array([0, 1])},
    ),
    "bytes": (
        [node("Softmax", ["logits"], ["p"]), node("QuantizeLinear", ["p", "step", "zero"], ["y"])],
        {"step": np.float32(1 / 255), "zero": np.uint8(0)},
    ),
    "tanh, which saturates": ([node("Tanh", ["logits"], ["y"])], {}),
}


@pytest.mark.parametrize("name", ONNX_TAILS)
def test_tails_that_only_onnx_has(name, counts):
    nodes, weights = ONNX_TAILS[name]
    assert counts(builders.saved(builders.wrapped_sample(after=nodes, weights=weights))).max() <= 1


class Linear(nn.Module):
    """Linear members, each with its own weights, and a tail that takes their logits."""

    def __init__(self, tail, classes, members=1):
        super().__init__()
        torch.manual_seed(0)
        shared = torch.randn(classes, 36)
        self.weights = nn.Parameter(shared + 0.6 * torch.randn(members, classes, 36))
        self.tail = tail

    def forward(self, x):
        return self.tail(*((x.flatten(1) - 0.5) @ weights.T for weights in self.weights))


PRIORS, MASK = torch.tensor([1, 30, 0.02, 1, 5.0]), torch.tensor([1, 1, 0, 1, 1.0])
MERGING = torch.eye(3)[[0, 0, 1, 2, 1]]
# Each with its classes, its members, its threshold, and the same decisions in logarithms.
DECIDING_TAILS = {
    "class weights": (lambda z: (40 * z).softmax(1) * PRIORS, 5, 1, None, lambda z: 40 * z + PRIORS.log()),
    "a class ruled out": (lambda z: (40 * z).softmax(1) * MASK, 5, 1, None, lambda z: z - 1e3 * (1 - MASK)),
    "a logit of minus infinity": (lambda z: z + MASK.log(), 5, 1, None, lambda z: z - 1e3 * (1 - MASK)),
    "another order": (lambda z: (40 * z).softmax(1).flip(1), 5, 1, None, lambda z: z.flip(1)),
    "a bias before a one-hot": (
        lambda z: TO_SCORES["one-hot by argmax"](z + PRIORS.log() / 9), 5, 1, None, lambda z: z + PRIORS.log() / 9,
    ),
    "merged classes": (
        lambda z: (40 * z).softmax(1) @ MERGING, 5, 1, None,
        lambda z: (40 * z[:, :, None] + (MERGING - 1) * 1e4).logsumexp(1) / 40,
    ),
    "an ensemble": (
        lambda *z: torch.stack(z).mul(3).softmax(2).mean(0), 5, 3, None,
        lambda *z: torch.stack(z).mul(3).log_softmax(2).logsumexp(0),
    ),
    "a sharp ensemble of two sigmoids": (
        lambda a, b: ((9 * a).sigmoid() + (9 * b).sigmoid()) / 2, 1, 2, None, lambda a, b: a + b,
    ),
    "a threshold in the graph": (lambda z: (z.sigmoid() > 0.3).float(), 1, 1, None, lambda z: z - np.log(3 / 7)),
    "one less a sigmoid": (lambda z: 1 - (40 * z).sigmoid(), 1, 1, None, lambda z: -z),
    "percent, with a threshold": (
        lambda z: 100 * (9 * z).softmax(1), 2, 1, 0.1, lambda z: 9 * z.diff() - np.log(1 / 9),
    ),
    "two sigmoids, with a threshold": (
        lambda z: z.sigmoid(), 2, 1, 0.4, lambda z: nn.functional.logsigmoid(z).diff() - np.log(4 / 6),
    ),
}  # fmt: skip


@pytest.mark.parametrize("form", ["ONNX", "TorchScript"])
@pytest.mark.parametrize("name", DECIDING_TAILS)
def test_a_tail_that_changes_decisions_is_searched_as_it_decides(name, form):
    tail, classes, members, threshold, smooth = DECIDING_TAILS[name]
    pixels = np.random.default_rng(0).integers(20, 236, (60, 1, 6, 6)).astype(np.float32) / 255
    options = {"data": pixels, "scale": 1, "size": 6, "linf": "8/255", "l2": 0.15, "images": False}
    run = attack(shipped(Linear(tail, classes, members), form, (1, 6, 6)), threshold=threshold, **options)
    reference = attack(Linear(smooth, classes, members), method=["auto", "apgd:steps=20"], **options)
    assert run.status == "complete"
    assert run.tables["images"].prediction.equals(reference.tables["images"].prediction)
    for threat in ("linf:8/255", "l2:0.15"):
        assert 5 < survivors(run, threat).sum() <= survivors(reference, threat).sum() < 55


def test_a_vote_falls_when_most_of_its_members_do():
    def vote(*logits):
        return sum((z > 0).float() for z in logits) / 3

    pixels = np.random.default_rng(0).integers(20, 236, (80, 1, 6, 6)).astype(np.float32) / 255
    model, budget = Linear(vote, 1, 3), 12 / 255
    run = attack(shipped(model, "ONNX", (1, 6, 6)), data=pixels, scale=1, linf=budget, images=False)
    weights = model.weights.detach().numpy()[:, 0]
    logits = (pixels.reshape(80, -1) - 0.5) @ weights.T
    signs = np.sign(np.median(logits, axis=1))[:, None]
    # Two members can both be turned unless some blend of them holds: the minimax theorem.
    shares = np.linspace(0, 1, 101)[:, None]
    blends = [
        shares * np.eye(3)[first] + (1 - shares) * np.eye(3)[second] for first, second in ((0, 1), (0, 2), (1, 2))
    ]
    holds = [(signs * logits @ blend.T >= budget * np.abs(blend @ weights).sum(1)).any(1) for blend in blends]
    expected = np.all(holds, axis=0).sum()
    assert run.status == "complete" and expected <= survivors(run, str(run.plan.threats[0])).sum() <= expected + 1 < 70


LOOK_UP = torch.arange(256.0) / 255
OTHER = torch.randn(784, 10, generator=torch.Generator().manual_seed(0)) / 100
# In each, the sample model decides, and a small linear model beside it has a gradient.
BESIDE = {
    "a one-hot": lambda model, x: (
        0.6 * TO_SCORES["one-hot by argmax"](model(x)) + 0.4 * (x.flatten(1) @ OTHER).softmax(1)
    ),
    "a sharp softmax": lambda model, x: (100 * model(x)).softmax(1) + 0.01 * x.flatten(1) @ OTHER,
    "a look-up table": lambda model, x: model(LOOK_UP[(x * 255).round().long()]) + 0.01 * x.flatten(1) @ OTHER,
    "detach": lambda model, x: model(x).detach() + 0.01 * x.flatten(1) @ OTHER,
    "nothing, but a guard": lambda model, x: torch.where(
        x.mean((1, 2, 3))[:, None] > 1e-3, (9 * model(x)).softmax(1), 0.1
    ),
}


class Calling(nn.Module):
    def __init__(self, call, model=None):
        super().__init__()
        self.model, self.call = model or builders.sample_module(), call

    def forward(self, x):
        return self.call(self.model, x)


@pytest.mark.parametrize("form", ["ONNX", "TorchScript"])
@pytest.mark.parametrize("name", BESIDE)
def test_a_minor_branchs_gradient_does_not_stand_in_for_the_deciding_ones(name, form, fashion):
    options = {"data": fashion[0][:24], "labels": fashion[1][:24], "scale": 1, "linf": "6/255", "images": False}
    run, plain = attack(shipped(Calling(BESIDE[name]), form), **options), attack(SAMPLE, **options)
    assert run.status == "complete" and run.metrics["linf:6/255"]["count"] <= plain.metrics["linf:6/255"]["count"] + 1


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_member_that_no_gradient_can_reach_leaves_no_verdict(fashion):
    int8 = torch.ao.quantization.quantize_dynamic(builders.sample_module(), {nn.Linear})
    for module, form in (
        (Calling(lambda model, x: model(x) + x.flatten(1) @ OTHER, int8), "TorchScript"),
        (Calling(lambda model, x: model((x > 0.3).float()) + x.flatten(1) @ OTHER), "ONNX"),
    ):
        run = attack(shipped(module, form), data=fashion[0][:3], scale=1, linf="0.5/255", effort="quick")
        assert run.status == "untrustworthy" and "a part of it" in run.record["twin"]["reason"]


@pytest.mark.parametrize("size", [1, 16])
def test_a_model_that_takes_its_batch_apart(size, fashion):
    module = Calling(lambda model, x: torch.cat([(30 * model(part)).softmax(1) for part in x.split(size)]))
    options = {"data": fashion[0][:20], "labels": fashion[1][:20], "scale": 1, "linf": "6/255", "effort": "quick"}
    assert attack(module, **options).metrics == attack(SAMPLE, **options).metrics
