"""Users' text stays text."""

import re
import unicodedata

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: object) -> str:
    """Without the characters that steer a terminal, reorder text or break XML."""
    return _CONTROL.sub("\ufffd", str(text))


def caseless(text: str) -> str:
    """For matching names. macOS stores an accent apart from its letter, and a spreadsheet does not."""
    return unicodedata.normalize("NFC", text.casefold())


def encodable(text: object) -> str:
    """A file's name may hold bytes that are not UTF-8. They are spelt as Python does, such as `caf\\xe9.png`."""
    return str(text).encode(errors="surrogateescape").decode(errors="backslashreplace")


def shortened(text: str, width: int = 24) -> str:
    line = printable(text).replace("\n", " ")
    return line if len(line) <= width else line[: width - 1] + "…"
