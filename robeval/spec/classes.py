"""Class names as frameworks store them and as people type them."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from robeval.spec.errors import InputError, some, suggest

_WHOLE_NUMBER = re.compile(r"[-+]?\d+([.,]0*)?")


def names_from_document(document: Any) -> list[str]:
    """From a list, index to name (Hugging Face, Ultralytics) or name to index (torchvision, Keras)."""
    if isinstance(document, list):
        return [str(name).strip() for name in document]
    document = document.get("id2label", document)
    if all(isinstance(value, int) for value in document.values()):
        document = {index: name for name, index in document.items()}
    by_index = {int(index): name[-1] if isinstance(name, list) else name for index, name in document.items()}
    return [str(by_index[index]).strip() for index in sorted(by_index)]


def class_index(name: str, names: list[str]) -> int:
    """The class that a user means, by name or else by number."""
    if (found := positions([name], names)) is not None:
        return found[0]
    number = whole_number(name)
    if number is not None and 0 <= number < len(names):
        return number
    raise InputError(f"There is no class '{name}'.{suggest(name, names)} Classes: {some(names)}.")


def whole_number(text: str) -> int | None:
    return int(re.split("[.,]", text)[0]) if _WHOLE_NUMBER.fullmatch(text) else None


def plain(text: str) -> str:
    number = whole_number(text)
    return re.sub(r"[\s_-]+", " ", text.casefold()).strip() if number is None else str(number)


def positions(texts: list[str], names: list[str]) -> list[int] | None:
    """Exact spellings first, then without regard to case and separators. A repeated name matches nothing."""
    for form in (str, plain):
        place = _places(names, form)
        if all(form(text) in place for text in texts):
            return [place[form(text)] for text in texts]
    return None


def unmatched(texts: list[str], names: list[str]) -> list[str]:
    exact, loose = _places(names, str), _places(names, plain)
    return [text for text in texts if text not in exact and plain(text) not in loose]


def _places(names: list[str], form: Callable[[str], str]) -> dict[str, int]:
    counts = Counter(map(form, names))
    return {form(name): index for index, name in enumerate(names) if counts[form(name)] == 1}
