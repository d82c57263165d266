"""The functions behind the commands. Keyword arguments are the flags' names, and `robeval.toml` applies to both."""

from collections.abc import Iterator
from contextlib import contextmanager

from robeval.spec.errors import ImageError, InputError
from robeval.spec.progress import Progress

SILENT = Progress()


@contextmanager
def keeping_names_private(images: bool | None) -> Iterator[None]:
    try:
        yield
    except ImageError as error:
        if images is not False:
            raise
        hint = "Names from the data are withheld from this output: add --images, or run robeval inspect, to see them."
        raise InputError(f"{error.withheld} {hint}") from None
