"""Class names as frameworks store them and as people type them."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from robeval.spec.errors import InputError, some, suggest
from robeval.spec.text import caseless

_WHOLE_NUMBER = re.compile(r"[-+]?\d{1,100}([.,]0*)?")
_WORDNET_ID = re.compile(r"^n\d{8}(?!\d)")


def names_from_document(document: Any) -> list[str]:
    """From a list, index to name (Hugging Face, Ultralytics) or name to index (torchvision, Keras)."""
    if isinstance(document, list):
        return [str(name).strip() for name in document]
    document = document.get("id2label", document)
    if all(isinstance(value, int) for value in document.values()):
        document = {index: name for name, index in document.items()}
    by_index = {int(index): _joined(name) if isinstance(name, list) else name for index, name in document.items()}
    return [str(by_index[index]).strip() for index in sorted(by_index)]


def _joined(spellings: list[str]) -> str:
    """Keras gives each ImageNet class as a WordNet id and a name."""
    return " ".join(spellings) if _WORDNET_ID.fullmatch(str(spellings[0])) else spellings[-1]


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
    return re.sub(r"[\s_-]+", " ", caseless(text)).strip() if number is None else str(number)


def _wordnet_id(text: str) -> str:
    return found[0] if (found := _WORDNET_ID.match(text)) else text


def _first_name(text: str) -> str:
    """ImageNet's classes are often written like `n01440764 tench, Tinca tinca`."""
    return plain(_WORDNET_ID.sub("", text).partition(",")[0]) or text


_FORMS: tuple[Callable[[str], str], ...] = (str, plain, _wordnet_id, _first_name)


def positions(texts: list[str], names: list[str]) -> list[int] | None:
    """Exact spellings first, then ignoring case and separators, then by parts. A repeated name matches nothing."""
    for form in _FORMS:
        place = _places(names, form)
        if all(form(text) in place for text in texts):
            return [place[form(text)] for text in texts]
    return None


def unmatched(texts: list[str], names: list[str]) -> list[str]:
    places = {form: _places(names, form) for form in _FORMS}
    return [text for text in texts if not any(form(text) in place for form, place in places.items())]


def _places(names: list[str], form: Callable[[str], str]) -> dict[str, int]:
    counts = Counter(map(form, names))
    return {form(name): index for index, name in enumerate(names) if counts[form(name)] == 1}
