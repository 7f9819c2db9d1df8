"""Legacy parsing rules that stored runs depend on. Only `runs/compat/` enables them."""

from enum import Enum


class CellQuirk(Enum):
    """A deviation from the default parsing of one column. The values are stored keys."""

    # Spreadsheet errors such as `#REF!` are categories, and `True` is no alias of `1`.
    LITERAL_LABELS = "literal_labels"
    # Spreadsheet errors are text rather than missing values.
    LITERAL_TEXT = "literal_text"
    # A dash that stands for zero, as in `100,-` or `$ -`, is not recognized.
    NO_ZERO_DASHES = "no_zero_dashes"
    # The decimal separator of a tab-separated file defaults to a point.
    TAB_IMPLIES_DECIMAL_POINT = "tab_implies_decimal_point"
    # A number's unit and magnitude are neither inferred nor checked.
    UNCHECKED_UNITS = "unchecked_units"
    # A date's shape is neither inferred nor checked.
    UNCHECKED_DATE_SHAPE = "unchecked_date_shape"
    # An Arrow duration is its integer count of ticks.
    INTEGER_DURATIONS = "integer_durations"
    # `data.missing` does not apply to Arrow timestamps.
    UNMASKED_TIMESTAMPS = "unmasked_timestamps"
    # pandas parses dates with month names, so `Jan-19` is a day of the year 1.
    PANDAS_MONTH_NAMES = "pandas_month_names"
    # `UTC+2` is two hours behind UTC, as in POSIX.
    POSIX_UTC_OFFSETS = "posix_utc_offsets"


class LayoutQuirk(Enum):
    """A deviation from the default choice of a file's data rows. The values are stored keys."""

    # There are no stacked header rows, index names or rows of units.
    SINGLE_HEADER_ROW = "single_header_row"
    # In a file without a header, sparse leading rows are skipped even if they hold values.
    SKIP_SPARSE_LEADING_ROWS = "skip_sparse_leading_rows"
    # A row of totals is recognized by its label only, and never by its sums.
    LABELED_TOTALS_ONLY = "labeled_totals_only"
    # A footer is recognized by its text alone, even in a column of names.
    UNCHECKED_FOOTER = "unchecked_footer"
