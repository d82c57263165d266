"""robeval measures how easily an image classifier is fooled."""

import os
from typing import Any

from robeval.spec import VERSION as __version__

# onnxruntime reads this as it is imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__all__ = ["__version__"]
