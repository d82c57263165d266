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
    except ImageError:
        if images is not False:
            raise
        raise InputError(
            "An image is unreadable, missing or has no single label. Its name is withheld from this output: "
            "add --images, or run robeval inspect, to see it."
        ) from None
