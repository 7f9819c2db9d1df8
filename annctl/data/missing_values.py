"""Lowercase strings that denote a missing value."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

# A workbook stores these as error values. A CSV exported from it contains their localized text.
SPREADSHEET_ERRORS = (
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"),
    *("#field!", "#blocked!", "#connect!", "#busy!", "#unknown!", "#getting_data", "#error!"),
    *("#nv", "#wert!", "#bezug!", "#zahl!", "#valeur!", "#nom?", "#nombre!", "#n/d", "#valor!"),
    *("#¡div/0!", "#¡valor!", "#¡ref!", "#¡num!", "#¿nombre?", "#valore!", "#rif!", "#nome?"),
    *("#n/b", "#waarde!", "#deel/0!", "#н/д", "#дел/0!", "#знач!", "#ссылка!", "#имя?", "#число!"),
    *(f"err:{code}" for code in range(501, 541)),
)
# These always mean "missing" in a number or date column, but may be valid categories.
MISSING_VALUE_MARKERS = (
    *("", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "none"),
    *("?", "-", "--", "–", "—", ".", "\\n"),
    *SPREADSHEET_ERRORS,
)
_MISSING_VALUE_MARKER_ARRAY = pa.array(MISSING_VALUE_MARKERS)


def is_missing_marker(lowercase_cells: pa.Array, missing_markers: Sequence[str]) -> np.ndarray:
    """Returns a boolean mask of the cells that denote a missing number or date.

    Args:
        lowercase_cells: Trimmed, lowercase strings.
        missing_markers: The additional markers in `data.missing`.
    """
    markers = _MISSING_VALUE_MARKER_ARRAY
    if missing_markers:
        markers = pa.array(
            [*MISSING_VALUE_MARKERS, *(marker.strip().lower() for marker in missing_markers)]
        )
    return pc.is_in(lowercase_cells, markers).to_numpy(zero_copy_only=False)
