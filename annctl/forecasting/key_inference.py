"""Infers the time and group columns for `annctl init --horizon`."""

from itertools import combinations

import pyarrow as pa

from annctl.config.forecasting import FORECAST_KEYS
from annctl.config.raw_config import RawConfig
from annctl.data.parsing.key_columns import parse_key_part, parse_period
from annctl.data.parsing.time_formats import are_years, infer_single_time_format, infer_time_unit
from annctl.data.readers.sources import read_table
from annctl.data.table import ReadOptions, Table
from annctl.errors import UserError, format_quoted_list
from annctl.features.type_inference import infer_value_type

_MAX_GROUP_COLUMN_COUNT = 3
_MAX_COMBINED_CANDIDATE_COUNT = 8
_MAX_PERIOD_COUNT = 60


def infer_key_columns(draft: RawConfig) -> None:
    """Sets `data.time` and `data.group` in `draft`, where they are absent.

    The time is the only date column, or a year with its period. The group is the fewest columns,
    with the fewest distinct values, that together with the time identify each row.
    """
    data_section = draft.content["data"]
    tabular_section = data_section | dict.fromkeys(["horizon", "task", *FORECAST_KEYS])
    data = (
        RawConfig({"data": tabular_section}, draft.locations, draft.base_directory).validate().data
    )
    table = read_table(data.train, ReadOptions.from_config(data.model_dump(), data.targets))
    excluded_names = set(map(table.find_column, [*data.targets, *data.group_columns]))
    candidates = [name for name in table.columns if name not in excluded_names]
    time = [table.find_column(name) or name for name in data.time_columns]
    time = time or _find_time_columns(table, candidates)
    draft.set_value(("data", "time"), _to_setting(time), "--time")
    if data.group or not table.columns.keys() >= set(time):
        return
    if group := _find_group_columns(table, time, [name for name in candidates if name not in time]):
        draft.set_value(("data", "group"), _to_setting(group), "--group")


def _to_setting(names: list[str]) -> str | list[str]:
    return names[0] if len(names) == 1 else names


def _find_time_columns(table: Table, names: list[str]) -> list[str]:
    names_by_unit = {infer_time_unit(name): name for name in reversed(names)}
    date_columns = [name for name in names if infer_value_type(table, name) == "date"]
    times_of_day = [name for name in date_columns if _has_times_of_day(table, name)]
    date_columns = [name for name in date_columns if name not in times_of_day] or times_of_day
    year = names_by_unit.get("year")
    if date_columns in ([], [year]) and year and are_years(parse_key_part(table, year).names):
        return [year, *_find_period_columns(table, year, names_by_unit)]
    date_columns = date_columns or [
        name for name in names if infer_single_time_format(table, name, is_date=False)
    ]
    if len(date_columns) != 1:
        summary = (
            f"{format_quoted_list(date_columns)} each hold dates"
            if date_columns
            else "no column holds dates"
        )
        raise UserError(f"A forecast needs each row's time, and {summary}.", "Add --time COLUMN.")
    for name in filter(None, [*times_of_day, names_by_unit.get("hour")]):
        if _subdivides(table, name, date_columns):  # One that repeats the dates' hour does not.
            time, minute = [*date_columns, name], names_by_unit.get("minute")
            has_minutes = minute and name not in times_of_day and _subdivides(table, minute, time)
            return [*time, minute] if minute and has_minutes else time
    return date_columns


def _find_period_columns(
    table: Table, year: str, names_by_unit: dict[str | None, str]
) -> list[str]:
    """Returns the finest columns that subdivide a year, going by their names."""
    names_by_unit = {
        unit: name for unit, name in names_by_unit.items() if _has_periods(table, name)
    }
    if {"month", "day"} <= names_by_unit.keys():
        units = ["month", "day", *(["hour", "minute"] if "hour" in names_by_unit else [])]
        return [names_by_unit[unit] for unit in units if unit in names_by_unit]
    units = ["week", "month", "period", "quarter"]
    names = [names_by_unit[unit] for unit in units if unit in names_by_unit]
    # A week of the month needs its month, which must not be taken for the group.
    coarser_names = [name for name in names[1:] if _subdivides(table, name, [year, names[0]])]
    return [*coarser_names[:1], *names[:1]]


def _subdivides(table: Table, name: str, time: list[str]) -> bool:
    """Returns whether the column `name` has several values for most values of `time`."""
    return _count_distinct(table, [*time, name]) > 1.5 * _count_distinct(table, time)


def _has_periods(table: Table, name: str) -> bool:
    keys = parse_key_part(table, name).keys
    return 1 < len(keys) <= _MAX_PERIOD_COUNT and None not in map(parse_period, keys)


def _has_times_of_day(table: Table, name: str) -> bool:
    return all(":" in key[:3] for key in parse_key_part(table, name).keys)


def _find_group_columns(table: Table, time: list[str], names: list[str]) -> list[str]:
    if _count_distinct(table, time) == len(table):
        return []
    cardinalities = {name: _count_distinct(table, [name]) for name in names}
    names = sorted(
        (name for name in names if 1 < cardinalities[name] <= len(table) / 2),
        key=cardinalities.__getitem__,
    )
    for size in range(1, _MAX_GROUP_COLUMN_COUNT + 1):
        series_counts = {
            group: _count_distinct(table, list(group))
            for group in combinations(
                names[: None if size == 1 else _MAX_COMBINED_CANDIDATE_COUNT], size
            )
            if _count_distinct(table, [*time, *group]) == len(table)
        }
        if series_counts and min(series_counts.values()) <= len(table) / 2:
            group = min(series_counts, key=series_counts.__getitem__)
            return [name for name in table.columns if name in group]
    return []


def _count_distinct(table: Table, names: list[str]) -> int:
    keys = pa.table({name: table.columns[name] for name in names})
    return len(keys.group_by(list(dict.fromkeys(names))).aggregate([]))
