"""Why a row is excluded or gets no prediction, and why a column is dropped.

Code compares `ReasonCode`s and runs store their values. A message is produced only for output.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, unique

from annctl.serialization import declare_codec


@unique
class ReasonCode(Enum):
    """The values are stored in run.json: they never change, and contain no colon."""

    # Rows and files that a reader excludes.
    EMPTY_ROW = "empty_row"
    REMARK_ROW = "remark_row"
    TOTAL_ROW = "total_row"
    UNIT_ROW = "unit_row"
    NON_IMAGE_FILE = "non_image_file"
    HIDDEN_FILE = "hidden_file"
    NON_UTF8_FILENAME = "non_utf8_filename"
    # Rows that are not trained on, scored or predicted.
    MISSING_TARGET = "missing_target"
    ZERO_WEIGHT = "zero_weight"
    ZERO_EXPOSURE = "zero_exposure"
    UNREADABLE_IMAGE = "unreadable_image"
    INVALID_INPUT = "invalid_input"
    NON_FINITE_OUTPUT = "non_finite_output"
    CROSS_GROUP_DUPLICATE = "cross_group_duplicate"
    ANOMALY_CLASS = "anomaly_class"
    SEEN_BY_ANCESTOR = "seen_by_ancestor"
    # Rows of a time series.
    WINDOW_WARM_UP = "window_warm_up"
    SHORT_SERIES = "short_series"
    GAP_IN_WINDOW = "gap_in_window"
    MISSING_TARGET_IN_WINDOW = "missing_target_in_window"
    HISTORY_ROW = "history_row"
    EMPTY_WINDOW = "empty_window"
    NO_HISTORY = "no_history"
    OUTSIDE_HORIZON = "outside_horizon"
    REPEATED_HOUR = "repeated_hour"
    # Dropped columns.
    GROUP_COLUMN = "group_column"
    WEIGHT_COLUMN = "weight_column"
    DIRECTORY_NAME_COLUMN = "directory_name_column"
    DROPPED_BY_CONFIG = "dropped_by_config"
    UNSELECTED_COLUMN = "unselected_column"
    ROW_NUMBER_COLUMN = "row_number_column"
    SORT_INDEX_COLUMN = "sort_index_column"
    IDENTIFIER_COLUMN = "identifier_column"
    NESTED_COLUMN = "nested_column"
    EMPTY_COLUMN = "empty_column"
    CONSTANT_COLUMN = "constant_column"
    NOT_A_PARENT_INPUT = "not_a_parent_input"
    UNSUPPORTED_IMAGE = "unsupported_image"
    UNSUPPORTED_TEXT = "unsupported_text"
    UNLISTED_TEXT = "unlisted_text"
    FORECAST_HIGH_CARDINALITY = "forecast_high_cardinality"
    FORECAST_UNSUPPORTED_TYPE = "forecast_unsupported_type"
    # A message in a run of an older format that has no code.
    UNRECOGNIZED = "unrecognized"


# `{}` is the reason's argument. These are public: `--json` and the Python API give them as the
# keys of `left_out` and the values of `dropped`.
_MESSAGE_TEMPLATES = {
    ReasonCode.EMPTY_ROW: "empty rows",
    ReasonCode.REMARK_ROW: "remarks",
    ReasonCode.TOTAL_ROW: "rows of totals",
    ReasonCode.UNIT_ROW: "rows of units",
    ReasonCode.NON_IMAGE_FILE: "files that are not read as photos ({})",
    ReasonCode.HIDDEN_FILE: "hidden files",
    ReasonCode.NON_UTF8_FILENAME: "photos whose names are not UTF-8",
    ReasonCode.MISSING_TARGET: "they have no target",
    ReasonCode.ZERO_WEIGHT: "their weight is 0",
    ReasonCode.ZERO_EXPOSURE: "their exposure is 0",
    ReasonCode.UNREADABLE_IMAGE: "their photo cannot be read",
    ReasonCode.INVALID_INPUT: "{}",
    ReasonCode.NON_FINITE_OUTPUT: "its values are too extreme for the network",
    ReasonCode.CROSS_GROUP_DUPLICATE: "they are copies of a row in another group",
    ReasonCode.ANOMALY_CLASS: "the network must not learn the class '{}'",
    ReasonCode.SEEN_BY_ANCESTOR: "they are in data.{}, but the run of --init-from has seen them",
    ReasonCode.WINDOW_WARM_UP: "fewer than {} earlier rows",
    ReasonCode.SHORT_SERIES: "its series is no longer than the window",
    ReasonCode.GAP_IN_WINDOW: "a gap in time lies in its window",
    ReasonCode.MISSING_TARGET_IN_WINDOW: "a row in its window has no target",
    ReasonCode.HISTORY_ROW: "they are history, not what follows it",
    ReasonCode.EMPTY_WINDOW: "the window before them has no value",
    ReasonCode.NO_HISTORY: "their series has no value before them",
    ReasonCode.OUTSIDE_HORIZON: "they are not among the steps to forecast",
    ReasonCode.REPEATED_HOUR: (
        "a clock change repeats their hour, so they are averaged into its first occurrence"
    ),
    ReasonCode.GROUP_COLUMN: "data.group",
    ReasonCode.WEIGHT_COLUMN: "data.weight",
    ReasonCode.DIRECTORY_NAME_COLUMN: "a folder's name",
    ReasonCode.DROPPED_BY_CONFIG: "listed as drop",
    ReasonCode.UNSELECTED_COLUMN: "in the columns of no branch",
    ReasonCode.ROW_NUMBER_COLUMN: "a row number",
    ReasonCode.SORT_INDEX_COLUMN: (
        "a row number that would leak the target, by which the rows are sorted"
    ),
    ReasonCode.IDENTIFIER_COLUMN: "an identifier: nearly every row has its own value",
    ReasonCode.NESTED_COLUMN: "lists or objects, not single values",
    ReasonCode.EMPTY_COLUMN: "empty in the training rows",
    ReasonCode.CONSTANT_COLUMN: "constant in the training rows",
    ReasonCode.NOT_A_PARENT_INPUT: "not an input of the run of --init-from",
    ReasonCode.UNSUPPORTED_IMAGE: "photos, which windows and anomaly detection do not take",
    ReasonCode.UNSUPPORTED_TEXT: "free text, which windows and anomaly detection do not take",
    ReasonCode.UNLISTED_TEXT: "free text, which listed layers take once it is listed as 'text'",
    ReasonCode.FORECAST_HIGH_CARDINALITY: "over {} categories, too many for a forecast",
    ReasonCode.FORECAST_UNSUPPORTED_TYPE: "text or photos, which a forecast cannot use",
    ReasonCode.UNRECOGNIZED: "{}",
}


@dataclass(frozen=True)
class Reason:
    """A reason code with the argument of its message, such as a window's length.

    `str(reason)` is the message. It is serialized as `CODE` or `CODE:ARGUMENT`.
    """

    code: ReasonCode
    argument: str = ""

    def __str__(self) -> str:
        return _MESSAGE_TEMPLATES[self.code].format(self.argument)


def format_row_counts(row_counts: Mapping[Reason, int]) -> dict[str, int]:
    """Returns the public form of `left_out`: the row count by message."""
    return {str(reason): row_count for reason, row_count in row_counts.items()}


def format_dropped_columns(reasons_by_column: Mapping[str, Reason]) -> dict[str, str]:
    """Returns the public form of `dropped`: the message by column name."""
    return {column_name: str(reason) for column_name, reason in reasons_by_column.items()}


def _serialize_reason(reason: Reason) -> str:
    return f"{reason.code.value}:{reason.argument}" if reason.argument else reason.code.value


def _deserialize_reason(text: str) -> Reason:
    code, _, argument = text.partition(":")
    return Reason(ReasonCode(code), argument)


declare_codec(Reason, _serialize_reason, _deserialize_reason)
