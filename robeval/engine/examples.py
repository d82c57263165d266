"""Stores what the judge has confirmed."""

import numpy as np

from robeval.engine.judge import Finding
from robeval.runs.files import Shard
from robeval.runs.store import Store, slug
from robeval.spec.threats import Threat


def save_findings(
    store: Store, method: str, threat: Threat, found: list[tuple[int, Finding]], clean: dict[int, np.ndarray]
) -> Shard:
    """Writes each example, and the image that it was made from."""
    if not found:
        return {}
    images, findings = zip(*found, strict=True)
    originals = {image: store.save_picture(f"originals/{image}", clean[image]) for image in images if image in clean}
    folder = f"examples/{threat.slug}/{slug(method)}"
    table = {
        "image": images,
        "method": [method] * len(found),
        "norm": [threat.norm] * len(found),
        "adversarial_label": [finding.label for finding in findings],
        "distance": [finding.distance for finding in findings],
        "survives_png": [finding.survives_png for finding in findings],
        "example": [store.save_picture(f"{folder}-{image}", finding.example) for image, finding in found],
        "original": [originals.get(image, "") for image in images],
    }
    return {"found": {column: np.array(values) for column, values in table.items()}}
