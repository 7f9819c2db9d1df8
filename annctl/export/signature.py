"""Describes the SavedModel's signatures: a name, dtype and shape for each raw column."""

import keyword
import re
import unicodedata
from typing import Any

from annctl.features.preprocessor import ANY_STEP_COUNT, NUMERIC_MATRIX_KEY, Preprocessor
from annctl.tasks.targets import Targets

# A signature is a Python function, so these cannot be the names of its arguments.
_RESERVED_NAMES = {"self", *keyword.kwlist}
# From this many numeric columns or classes, the default signature's overhead dominates a call.
_MIN_COMPACT_WIDTH = 20


def describe_signatures(preprocessor: Preprocessor, targets: Targets) -> dict[str, Any]:
    """Returns the content of signature.json: the default `inputs`, and any `compact` signature.

    The compact signature takes the numeric columns as one matrix, and does not repeat the class
    names for each row.
    """
    column_specs = _describe_columns(preprocessor)
    classes = {
        f"{prefix}classes": task.classes
        for task, prefix in zip(targets.tasks, targets.prefixes, strict=True)
        if task.classes
    }
    max_width = max([len(preprocessor.numeric_features), *map(len, classes.values())])
    if max_width < _MIN_COMPACT_WIDTH or not preprocessor.supports_compact_signature:
        return {"inputs": column_specs}
    compact: dict[str, Any] = dict(classes)
    if preprocessor.numeric_features:
        column_names = [feature.column for feature in preprocessor.numeric_features]
        used_names = {spec["name"] for spec in column_specs.values()}
        compact["numbers"] = {
            "name": _make_argument_name("numbers", len(column_names), used_names),
            "dtype": "float64",
            "shape": [*column_specs[column_names[0]]["shape"], len(column_names)],
            "columns": column_names,
        }
    return {"inputs": column_specs, "compact": compact}


def get_compact_inputs(signatures: dict[str, Any]) -> dict[str, Any]:
    """Returns the compact signature's input specs, by column name or `NUMERIC_MATRIX_KEY`."""
    matrix_spec = signatures["compact"].get("numbers")
    if not matrix_spec:
        return signatures["inputs"]
    matrix_columns = set(matrix_spec["columns"])
    other_specs = {
        name: spec for name, spec in signatures["inputs"].items() if name not in matrix_columns
    }
    return {NUMERIC_MATRIX_KEY: matrix_spec, **other_specs}


def _describe_columns(preprocessor: Preprocessor) -> dict[str, Any]:
    """Returns each column's input spec. A column name that is not a valid argument is replaced."""
    valid_names = {
        name for name in preprocessor.features_by_column if re.fullmatch("[a-z][a-z0-9_]*", name)
    }
    valid_names -= _RESERVED_NAMES
    used_names, specs = valid_names | _RESERVED_NAMES, {}
    for index, feature in enumerate(preprocessor.features):
        name = feature.column
        if name not in valid_names:
            name = _make_argument_name(name, index, used_names)
        used_names.add(name)
        step_count = preprocessor.get_step_count(feature.column)
        steps = [] if not step_count else [None if step_count == ANY_STEP_COUNT else step_count]
        specs[feature.column] = {
            "name": name,
            "dtype": feature.dtype,
            "shape": [None, *steps, *feature.cell_shape],
        }
    return specs


def _make_argument_name(column: str, index: int, used_names: set[str]) -> str:
    """Derives a lowercase ASCII identifier from `column`. `index` makes it unique."""
    ascii_name = unicodedata.normalize("NFKD", column).encode("ascii", "ignore").decode().lower()
    name = re.sub("[^a-z0-9]+", "_", ascii_name).strip("_")
    if not name[:1].isalpha():
        name = f"column_{name or index}"
    while name in used_names:
        name += f"_{index}"
    return name
