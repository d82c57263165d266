"""Which interpolation paths are drawn."""

import numpy as np

from robeval.runs.files import Table

_DRAWN = 4


def worst_pairs(pairs: Table) -> np.ndarray:
    """Their places in the table, the worst first."""
    return np.lexsort((pairs["pair"], -pairs["label_changes"], -pairs["interference_area"]))[:_DRAWN]
