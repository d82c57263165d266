"""The search that `auto` runs on each family of threats."""

from robeval.search.auto.pixel_search import search_pixels
from robeval.search.auto.racing import race
from robeval.search.probe import Probe


def search_at_level(probe: Probe, level: int) -> None:
    search = search_pixels if probe.threat.is_sparse else race
    search(probe, level)
