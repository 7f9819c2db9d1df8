"""Upgrades format 2 (annctl 0.3.0), which stored messages and versions in place of named codes."""

from collections.abc import Iterator

from annctl.serialization import JsonObject

# The `CellQuirk`s that a column format's `"version": 1` implied.
VERSION_1_CELL_QUIRKS = (
    "literal_labels",
    "literal_text",
    "no_zero_dashes",
    "tab_implies_decimal_point",
    "unchecked_units",
    "unchecked_date_shape",
    "integer_durations",
    "unmasked_timestamps",
    "pandas_month_names",
    "posix_utc_offsets",
)
# The messages as formats 1 and 2 stored them, whatever the current wording. `{}` is the argument.
_CODES_BY_MESSAGE = {
    "empty rows": "empty_row",
    "remarks": "remark_row",
    "rows of totals": "total_row",
    "rows of units": "unit_row",
    "files that are not read as photos ({})": "non_image_file",
    "hidden files": "hidden_file",
    "photos whose names are not UTF-8": "non_utf8_filename",
    "they have no target": "missing_target",
    "their weight is 0": "zero_weight",
    "their exposure is 0": "zero_exposure",
    "their photo cannot be read": "unreadable_image",
    "they are copies of a row in another group": "cross_group_duplicate",
    "the network must not learn the class '{}'": "anomaly_class",
    "fewer than {} earlier rows": "window_warm_up",
    "its series is no longer than the window": "short_series",
    "a gap in time lies in its window": "gap_in_window",
    "a row in its window has no target": "missing_target_in_window",
    "they are history, not what follows it": "history_row",
    "the window before them has no value": "empty_window",
    "data.group": "group_column",
    "data.weight": "weight_column",
    "a folder's name": "directory_name_column",
    "listed as drop": "dropped_by_config",
    "a row number": "row_number_column",
    "an identifier: nearly every row has its own value": "identifier_column",
    "lists or objects, not single values": "nested_column",
    "empty in the training rows": "empty_column",
    "constant in the training rows": "constant_column",
    "photos, which windows and anomaly detection do not take": "unsupported_image",
    "free text, which windows and anomaly detection do not take": "unsupported_text",
    "free text, which listed layers take once it is listed as 'text'": "unlisted_text",
    "over {} categories, too many for a forecast": "forecast_high_cardinality",
    "text or photos, which a forecast cannot use": "forecast_unsupported_type",
}


def migrate_record(record: JsonObject) -> JsonObject:
    """Returns the content of run.json in format 3. Modifies its column formats in place."""
    test_exclusions = record["test_account"]
    for column_format in _iterate_column_formats(record):
        column_format["quirks"] = VERSION_1_CELL_QUIRKS if column_format.pop("version") == 1 else []
    record["data"].pop("format_1", None)  # Always false in a stored run.
    if "horizon" in record["inputs"]:  # A forecast stored placeholders for row hashing.
        for key in ("content", "repeats_by_chance", "used", "used_repeats_by_chance"):
            del record["data"][key]
    return record | {
        "dropped": {name: _encode_message(text) for name, text in record["dropped"].items()},
        "left_out": _encode_keys(record["left_out"]),
        "test_account": test_exclusions | {"left_out": _encode_keys(test_exclusions["left_out"])},
    }


def _iterate_column_formats(record: JsonObject) -> Iterator[JsonObject]:
    yield from record["inputs"]["readings"].values()
    for key in ("content", "used", "order", "weight"):
        yield from record["data"][key].values()
    yield from filter(None, (head["task"]["reading"] for head in record["heads"]))


def _encode_keys(row_counts: dict[str, int]) -> dict[str, int]:
    return {_encode_message(message): row_count for message, row_count in row_counts.items()}


def _encode_message(message: str) -> str:
    """Returns `CODE` or `CODE:ARGUMENT`. An unknown message is kept as the argument."""
    if code := _CODES_BY_MESSAGE.get(message):
        return code
    for template, code in _CODES_BY_MESSAGE.items():
        prefix, placeholder, suffix = template.partition("{}")
        if placeholder and message.startswith(prefix) and message.endswith(suffix):
            return f"{code}:{message.removeprefix(prefix).removesuffix(suffix)}"
    return f"unrecognized:{message}"
