"""A run's results in plain words, for a reader who knows no attack's name."""

from robeval.runs.metrics import Metric
from robeval.runs.run import Run
from robeval.runs.statistics import Estimate
from robeval.spec.threats import NORMS

METHODS = {
    "auto": "robeval's own search, which tries harder wherever its audit shows that it could find more",
    "fgsm": "one step in the direction that hurts the model most; fast and weak",
    "ifgsm": "several small steps in the direction that hurts the model most",
    "mifgsm": "several small steps, with momentum",
    "pgd": "many small steps from a random start",
    "apgd": "many steps of a self-adjusting size, towards each likely wrong class",
    "square": "trial and error with square patches, seeing only the model's scores",
    "deepfool": "a search for the smallest change that crosses a decision boundary",
    "jsma": "changes the pixels that matter most, two at a time",
    "one-pixel": "breeds changes of a few pixels, seeing only the model's scores",
    "sparse-rs": "trial and error with a few pixels, seeing only the model's scores",
    "exhaustive": "tries every single pixel in every extreme colour",
}
_NORMS = {
    "pixels": "changes to a few pixels",
    "linf": "a faint change to every pixel",
    "l2": "a change of limited total size",
}


def _share(estimate: Estimate) -> str:
    interval = Metric("accuracy").show_interval(estimate)
    return f"{estimate.hits:,} of {estimate.total:,} images ({estimate.value:.1%}; 95% interval {interval})"


def findings(run: Run) -> list[str]:
    estimates, sentences = run.estimates, []
    if run.is_labelled:
        sentences.append(f"Left alone, the model is right on {_share(estimates[Metric('accuracy')])}.")
    held = "is still right" if run.is_labelled else "keeps its answer"
    if run.plan.target is not None:
        held = f"is right and could not be made to say {run.plan.target}"
    for threat in run.plan.threats:
        sentences.append(f"If an attacker may {threat.in_words}, it {held} on {_share(estimates[Metric(threat)])}.")
    if run.plan.sweeps:
        pairs = run.facts["pairs"]
        blends = f"Blending one image gradually into another, on {len(pairs['pair']):,} pairs,"
        if len(run.classes) == 2:
            changes = pairs["label_changes"].mean()
            sentences.append(f"{blends} the answer changes {changes:.2f} times on average; once is ideal.")
        else:
            area = Metric("interference_area")
            sentences.append(
                f"{blends} a third class wins on {(pairs['interference_share'] > 0).mean():.0%} of the pairs. "
                f"The interference area is {area.show_estimate(estimates[area])}, on a scale where 0 is ideal and 100 "
                "the worst."
            )
    return sentences


def not_tested(run: Run) -> list[str]:
    tested = {threat.norm for threat in run.plan.threats}
    gaps = [_NORMS[norm] for norm in NORMS if norm not in tested] + ["larger changes than those above"] * bool(tested)
    gaps += ["blends of two images"] * (not run.plan.sweeps) + ["other wrong answers"] * (run.plan.target is not None)
    if absent := len(run.classes) - len(set(run.outcomes.labels.tolist())):
        gaps.append(f"{absent:,} of the model's classes, which the data lacks")
    return [*gaps, "blur, rotation, lighting and stickers", "images from other cameras, sites or populations"]
