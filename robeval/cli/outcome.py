"""What a command leaves for the exit status and the last message."""

from dataclasses import dataclass
from pathlib import Path


@dataclass
class Outcome:
    exit_status: int = 0
    unfinished: Path | None = None  # the folder to carry on with
