"""Class names as exporters and training frameworks store them."""

from typing import Any


def names_from_document(document: Any) -> list[str]:
    """From a list, index to name (Hugging Face, Ultralytics) or name to index (torchvision, Keras)."""
    if isinstance(document, list):
        return [str(name).strip() for name in document]
    document = document.get("id2label", document)
    if all(isinstance(value, int) for value in document.values()):
        document = {index: name for name, index in document.items()}
    by_index = {int(index): name[-1] if isinstance(name, list) else name for index, name in document.items()}
    return [str(by_index[index]).strip() for index in sorted(by_index)]
