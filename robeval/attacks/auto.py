"""The default method: it spends queries only where they can change the verdict. The engine chooses the level."""

from robeval.attacks.pixel_search import search_pixels
from robeval.attacks.probe import Probe
from robeval.attacks.racing import race


def auto(probe: Probe, level: int) -> None:
    (search_pixels if probe.norm == "pixels" else race)(probe, level)
