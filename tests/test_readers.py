"""Any text gives a result or a clear error."""

import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import robeval
from robeval.data.class_lists import read_class_names
from robeval.models.metadata.embedded import from_properties
from robeval.models.metadata.side_files import from_side_files
from robeval.spec import limits
from tests.builders import open_data
from tests.test_layouts import folder
from tests.test_metadata import PADDLE, PROCESSOR, TIMM

WORDS = ["a.png", "b", "label", "id", "row", "split", "test", "name", "0", "1", "2", "-1", "1.0", "", '"', "{", "[0]"]
cells = st.sampled_from(WORDS) | st.text(max_size=4)
tables = st.text() | st.builds(
    lambda rows, delimiter: "\n".join(delimiter.join(row) for row in rows),
    st.lists(st.lists(cells, max_size=4), max_size=5),
    st.sampled_from(",;\t| :"),
)
documents = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | cells,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(cells, inner, max_size=4),
    max_leaves=6,
)


@settings(max_examples=400)
@given(tables, st.sampled_from([None, "label", "name"]), st.sampled_from(["csv", "csv", "jsonl"]))
def test_label_tables(text, column, suffix):
    Path(table := f"table.{suffix}").write_text(text, encoding="utf-8")
    for data in (folder("a.png", "b.png"), np.zeros((2, 4, 4), np.uint8)):
        with suppress(robeval.InputError):
            dataset = open_data(data, table, label_column=column, skip_missing=True)
            assert 0 < len(dataset.labels) == len(dataset)


@settings(max_examples=400)
@given(st.tuples(st.just("names.txt"), tables) | st.tuples(st.just("names.json"), documents.map(json.dumps)))
def test_class_lists(file):
    Path(file[0]).write_text(file[1], encoding="utf-8")
    with suppress(robeval.InputError):
        assert len(read_class_names(file[0], 2)) == 2


def is_sound(description):
    has_names = all(isinstance(name, str) for name in description.class_names or [])
    has_values = not description.recipe or None not in description.recipe.settings().values()
    return has_names and has_values and not (description.fault and description.recipe)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(["names", "imgsz", "character", "id2label"]), documents.map(repr) | tables))
def test_metadata_in_a_model(properties):
    assert is_sound(from_properties({"task": "classify", **properties}))


@st.composite
def damaged(draw, document):
    """With one value, at any depth, replaced."""
    if not isinstance(document, dict | list) or not document or draw(st.integers(0, 5)) == 0:
        return draw(documents)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    copy[key] = draw(damaged(copy[key]))
    return copy


@pytest.mark.parametrize(
    ("name", "document"),
    [("config.json", TIMM), ("preprocessor_config.json", PROCESSOR), ("inference.yml", yaml.safe_load(PADDLE))],
)
@settings(max_examples=200)
@given(st.data())
def test_files_beside_a_model(name, document, data):
    Path(name).write_text(data.draw(damaged(document).map(json.dumps) | tables), encoding="utf-8")
    description = from_side_files(Path("model.onnx"))
    assert description is None or is_sound(description)


def test_files_past_the_limits_are_refused_unread():
    for name, size in (("labels.csv", limits.TABLE_BYTES), ("preprocessor_config.json", limits.METADATA_BYTES)):
        Path(name).touch()
        os.truncate(name, size + 1)
    with pytest.raises(robeval.InputError, match="past robeval's limit"):
        open_data(folder("a.png"), "labels.csv")
    with pytest.raises(robeval.InputError, match="past robeval's limit"):
        read_class_names("preprocessor_config.json", 2)
    assert "past robeval's limit" in from_side_files(Path("model.onnx")).fault
