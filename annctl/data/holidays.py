"""The public holidays of a country or subdivision, from the `holidays` package."""

import re
from dataclasses import dataclass
from datetime import date
from functools import cache

import numpy as np

from annctl.data.categorical_array import CategoricalArray, normalize_category
from annctl.data.frequency import DAY

# A day off in lieu of a holiday, or a holiday that is not among those of the training data.
OTHER_HOLIDAY = "other"
_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
# Future dates of lunar holidays have this suffix, and past ones do not.
_ESTIMATED_SUFFIX_PATTERN = re.compile(r" \(estimated\)$")


@dataclass(frozen=True)
class HolidayCalendar:
    """Names the holiday within each step of a series.

    Attributes:
        code: A country, such as "US", or a subdivision, such as "US-IL".
        day_offsets: The days that a step spans, relative to its date.
    """

    code: str
    day_offsets: tuple[int, ...] = (0,)

    @property
    def column(self) -> str:
        """The name of the generated covariate, which is also an input of the SavedModel."""
        return f"holiday_{self.code.replace('-', '_')}"

    def get_names(
        self, local_times: np.ndarray, known_names: list[str] | None = None
    ) -> CategoricalArray:
        """Returns the holiday of each step, which is missing for a step without one.

        Args:
            local_times: Wall-clock seconds since 1970, of shape (steps,).
            known_names: If given, any other holiday is named `OTHER_HOLIDAY`.
        """
        days, day_indices = np.unique(local_times // DAY, return_inverse=True)
        spanned_days = days.astype(np.int64)[:, None] + self.day_offsets
        years = np.unique(spanned_days.astype("datetime64[D]").astype("datetime64[Y]"))
        names_by_day: dict[int, str] = {}
        for year in (years.astype(int) + 1970).tolist():
            names_by_day |= load_holidays(self.code, year) if 1 < year < 9999 else {}
        names: dict[str, int] = {}
        codes = np.full(len(days), -1)
        is_holiday = np.isin(spanned_days, list(names_by_day))
        for index in np.flatnonzero(is_holiday.any(axis=1)):
            step_names = map(names_by_day.__getitem__, spanned_days[index, is_holiday[index]])
            name = min(step_names, key=OTHER_HOLIDAY.__eq__)
            name = name if known_names is None or name in known_names else OTHER_HOLIDAY
            codes[index] = names.setdefault(name, len(names))
        keys = list(map(normalize_category, names))
        return CategoricalArray(codes[day_indices], keys, list(names))


def get_holiday_names(code: str, local_times: np.ndarray) -> CategoricalArray:
    """Returns the holiday on the day of each of `local_times`; missing on an ordinary day."""
    return HolidayCalendar(code).get_names(local_times)


@cache
def load_holidays(code: str, year: int) -> dict[int, str]:
    """Returns the English name of each holiday of `year`, by days since 1970.

    Raises:
        NotImplementedError: If the package does not have `code`.
    """
    import holidays

    country, _, subdivision = code.partition("-")
    # Without a language, the names would depend on the locale of the process.
    supported_languages = holidays.country_holidays(country).supported_languages
    language = "en_US" if "en_US" in supported_languages else next(iter(supported_languages), None)
    actual, observed = (
        holidays.country_holidays(
            country, subdivision or None, year, observed=is_observed, language=language
        )
        for is_observed in (False, True)
    )
    names = dict.fromkeys(observed, OTHER_HOLIDAY) | {
        day: _ESTIMATED_SUFFIX_PATTERN.sub("", actual.get_list(day)[0]) for day in list(actual)
    }
    return {day.toordinal() - _EPOCH_ORDINAL: name for day, name in names.items()}
