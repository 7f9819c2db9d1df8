"""The format of a series or a time that is spread over several columns, or is a numbered period."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from annctl.data.calendar_grid import CalendarGrid

_MIN_DAILY_PERIOD_COUNT = 365


@dataclass(frozen=True)
class KeyFormat:
    """How the cells of `data.group` or `data.time` combine into one value.

    Attributes:
        columns: The source columns.
        fields: For a time, what its numbers mean, in order: "year", "period", "month", "day",
            "date", "hour", "minute" or "time". Empty for a group.
        templates: For each column, the `str.format` template of its cells.
        period_count: The number of periods in a year.
        is_iso_week: Whether a period is an ISO 8601 week.
        first_number: The number of the first period of a year, or of the first hour of a day.
        month_names: The spelling of each month, if the cells name them.
        year_start: The period at which the year's number increases, if it is not the first: 4 for
            fiscal years from April with calendar months. Lower periods lie in the next year.
    """

    columns: tuple[str, ...]
    fields: tuple[str, ...] = ()
    templates: tuple[str, ...] = ()
    period_count: int = 1
    is_iso_week: bool = False
    first_number: int = 1
    month_names: tuple[str, ...] = ()
    year_start: int = 0

    @property
    def calendar(self) -> CalendarGrid | None:
        """The nominal dates of periods that are not months, ISO weeks or days; otherwise None."""
        count = self.period_count
        if self.is_iso_week or 12 % count == 0 or count >= _MIN_DAILY_PERIOD_COUNT:
            return None
        return CalendarGrid("YS", tuple(index * 365 // count for index in range(count)))

    @property
    def has_nominal_dates(self) -> bool:
        """Whether a time only orders the cells, and may differ from their real date."""
        return bool(self.calendar or self.year_start or self.fields == ("year",))

    def get_period_start(self, year: int, period: int | None = None) -> date:
        """Returns the first day of a period or a year. Raises `ValueError` if there is none."""
        index = 0 if period is None else period - self.first_number
        year += index + self.first_number < self.year_start
        if self.is_iso_week:
            return date.fromisocalendar(year, index + 1, 1)
        if 12 % self.period_count == 0:
            return date(year, index * 12 // self.period_count + 1, 1)
        day_index = index * 365 // min(self.period_count, 365)
        start = date(year, 1, 1) + timedelta(day_index)
        if start.year != year:
            raise ValueError(f"Expected one of {self.period_count} periods. Received: {period}")
        return start

    def format_cells(self, time: datetime) -> list[str]:
        """Returns the cell of each column for a wall-clock time."""
        year, day_index = time.year, time.timetuple().tm_yday - 1
        if self.is_iso_week:
            year, index = time.isocalendar().year, time.isocalendar().week - 1
        elif 12 % self.period_count == 0:
            index = (time.month - 1) * self.period_count // 12
        else:
            index = -(-day_index * min(self.period_count, 365) // 365)
        year -= index + self.first_number < self.year_start
        values = {
            "year": year,
            "short_year": year % 100,
            "next_year": year + 1,
            "next_short_year": (year + 1) % 100,
            "period": index + self.first_number,
            "month": time.month,
            "month_name": self.month_names and self.month_names[time.month - 1],
            "day": time.day,
            "date": time.date().isoformat(),
            "hour": time.hour + self.first_number,
            "minute": time.minute,
            "time": time.time().isoformat(),
        }
        return [template.format_map(values) for template in self.templates]
