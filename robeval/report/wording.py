"""A run's results in plain words, for a reader who knows no attack's name."""

import math

from robeval.runs.metrics import ACCURACY, AREA, BreakingPoint, RobustAccuracy
from robeval.runs.run import Run
from robeval.runs.statistics import Estimate
from robeval.spec.threats import KINDS


def _share(estimate: Estimate) -> str:
    interval = ACCURACY.show_interval(estimate)
    return f"{estimate.hits:,} of {estimate.total:,} images ({estimate.value:.1%}; 95% interval {interval})"


def breaking_points(run: Run) -> list[str]:
    medians = {threat: run.estimates[BreakingPoint(threat)].value for threat in run.plan.open_threats}
    if medians and not any(medians.values()):
        return ["Half of the images need no change at all: the model gets them wrong."]
    reached = {threat: value for threat, value in medians.items() if value < threat.budget}
    sentences = [f"Over half of the images held in the whole search on {t}." for t in medians if t not in reached]
    if reached:
        sizes = ", or to ".join(threat.size_in_words(value) for threat, value in reached.items())
        sentences.insert(0, f"Half of the images fall to {sizes}.")
    if medians and run.plan.target is not None:
        sentences.append(f"Only a change to {run.plan.target} counts, so the images of that class never fall.")
    # Under half a level, every value rounds back to the original's.
    values = math.prod(run.info.model.shape)
    if any(threat.change_per_value(value, values) * run.recipe.levels < 0.5 for threat, value in reached.items()):
        sentences.append(
            "So faint a change is lost when the image is saved to a file. It shows how fragile the model is, and an "
            "attacker with files needs whole levels."
        )
    return sentences


def findings(run: Run) -> list[str]:
    estimates, sentences = run.estimates, breaking_points(run)
    if run.is_labelled:
        sentences.append(f"Left alone, the model is right on {_share(estimates[ACCURACY])}.")
    held = "is still right" if run.is_labelled else "keeps its answer"
    if run.plan.target is not None:
        held = f"is right and could not be made to say {run.plan.target}"
    for threat in run.plan.threats:
        share = _share(estimates[RobustAccuracy(threat)])
        sentences.append(f"If an attacker may {threat.in_words}, it {held} on {share}.")
    if run.plan.sweeps:
        pairs = run.facts["pairs"]
        blends = f"Blending one image gradually into another, on {len(pairs['pair']):,} pairs,"
        if len(run.classes) == 2:
            changes = pairs["label_changes"].mean()
            sentences.append(f"{blends} the answer changes {changes:.2f} times on average; once is ideal.")
        else:
            sentences.append(
                f"{blends} a third class wins on {(pairs['interference_share'] > 0).mean():.0%} of the pairs. "
                f"The interference area is {AREA.show_estimate(estimates[AREA])}, on a scale where 0 is ideal and 100 "
                "the worst."
            )
    return sentences


def not_tested(run: Run) -> list[str]:
    gaps = [kind.summary for kind in KINDS.values() if kind not in run.plan.kinds]
    if any(type(threat) not in map(type, run.plan.open_threats) for threat in run.plan.threats):
        gaps.append("larger changes than those above")
    if not run.plan.sweeps:
        gaps.append("blends of two images")
    if run.plan.target is not None:
        gaps.append("other wrong answers")
    if absent := len(run.classes) - len(set(run.outcomes.labels.tolist())):
        gaps.append(f"{absent:,} of the model's classes, of which no image was measured")
    return [*gaps, "blur, rotation, lighting and stickers", "images from other cameras, sites or populations"]
