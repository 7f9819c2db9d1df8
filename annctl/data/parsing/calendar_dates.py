"""Parses the calendar part of a date: `25/03/2020`, `25 March 2020`, `Jan-19`, `2020Q1`."""

import datetime
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES, 1)
    for spelling in (name, name[:3], name[:4])
}
# German, French, Spanish, Portuguese, Italian and Dutch, where they differ from English.
_NON_ENGLISH_MONTH_NAMES = (
    "januar jänner jän janvier janv enero ene janeiro gennaio gen januari",
    "februar février févr febrero fevereiro fev febbraio februari",
    "märz mär mrz mars marzo março maart mrt",
    "avril avr abril abr aprile",
    "mai mayo maio maggio mag mei",
    "juni juin junio junho giugno giu",
    "juli juillet juil julio julho luglio lug",
    "août agosto ago augustus",
    "septembre septiembre setembro settembre set",
    "oktober okt octobre octubre outubro out ottobre ott",
    "novembre noviembre novembro",
    "dezember dez décembre déc diciembre dic dezembro dicembre",
)
_NON_ENGLISH_MONTH_NUMBERS = {
    name: number
    for number, names in enumerate(_NON_ENGLISH_MONTH_NAMES, 1)
    for name in names.split()
}
MONTH_NUMBERS |= _NON_ENGLISH_MONTH_NUMBERS
_IGNORED_TOKEN_PATTERN = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|of|at|de|fy")
_TOKEN_ALIASES = {"week": "w", "wk": "w", "cw": "w", "qtr": "q"}
_ALLOWED_CHARACTERS_PATTERN = re.compile(r"[a-zäçéû0-9 ,./'’_年月日년월일-]*")
_YEAR_LAST_PATTERN = re.compile(r"\d\d?([-/.]) ?\d\d?[-/.] ?\d+")

# A shape has one symbol per token: Y for four digits, n for one or two, and b for a month name.
# A layout has one field code per token: y(ear), m(onth), d(ay), q(uarter), w (ISO week),
# u (weekday) or _ (ignored).
_LAYOUTS_BY_SHAPE = {
    "Y n n": "ymd",
    "Y b n": "ymd",
    "n b Y": "dmy",
    "n b n": "dmy",
    "b n Y": "mdy",
    "b n n": "mdy",
    "b Y": "my",
    "Y b": "ym",
    "n Y": "my",
    "Y n": "ym",
    "Y m n": "y_m",
    "b n": "my",
    "n b": "ym",
    "Y": "y",
    "Y q n": "y_q",
    "q n Y": "_qy",
    "q n n": "_qy",
    "n q Y": "q_y",
    "n q n": "q_y",
    "Y w n": "y_w",
    "Y w n n": "y_wu",
    "w n Y": "_wy",
}
SLASHED_SHAPE, DOTTED_SHAPE, TIME_ONLY_SHAPE = "n/n/Y", "n.n.Y", ""
# Valid only as a column's dominant shape, else likely entry errors: `Mar 25`, `1234`, `14:30`.
_INCOMPLETE_SHAPES = ("b n", "n b", "Y", TIME_ONLY_SHAPE)
_EPOCH = datetime.date(1970, 1, 1)
_DEFAULT_FUTURE_YEARS = 10


@dataclass(frozen=True)
class DateTokens:
    """A tokenized calendar date, before its day/month order and century are resolved.

    Attributes:
        shape: The token types, such as "n b Y" for `25 March 2020`. "?" marks an invalid token.
        tokens: The numbers and words, in their original order.
    """

    shape: str
    tokens: Sequence[str]

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Tokenizes lowercase `text`. Text that is not a date gets a shape that has no layout."""
        if not _ALLOWED_CHARACTERS_PATTERN.fullmatch(text):
            return cls("?", ())
        if compact_match := re.fullmatch(r"(\d{4})(\d\d)(\d\d)?(?:\.0+)?", text):
            text = "-".join(filter(None, compact_match.groups()))
        text = re.sub(r"^(\d{4})\.0{6}$|^([\d-]{10})/[\d-]{10}$", r"\1\2", text)
        words = re.findall(r"[a-zäçéû]+|\d+", text)
        tokens = [
            _TOKEN_ALIASES.get(word, word)
            for word in words
            if not _IGNORED_TOKEN_PATTERN.fullmatch(word)
        ]
        shape = " ".join(map(_get_token_shape, tokens))
        if shape in ("n n Y", "n n n") and (separator_match := _YEAR_LAST_PATTERN.search(text)):
            shape = DOTTED_SHAPE if separator_match[1] == "." else SLASHED_SHAPE
        return cls("?" if text and not tokens else shape, tokens)

    def get_fields(self, day_first: bool) -> dict[str, str]:
        """Returns each token by its field code in the shape's layout."""
        layout = _LAYOUTS_BY_SHAPE.get(self.shape, "")
        if self.shape in (SLASHED_SHAPE, DOTTED_SHAPE):
            layout = "dmy" if day_first else "mdy"
        elif self.shape == "n q n" and len(self.tokens[0]) == 2:
            layout = "y_q"
        return dict(zip(layout, self.tokens, strict=False))

    def to_seconds(self, day_first: bool, max_year: int, column_shape: str | None) -> float:
        """Returns the Unix seconds at which the day, week, month or quarter starts; NaN if invalid.

        Args:
            day_first: Whether the day precedes the month in a numeric year-last date.
            max_year: The latest year that a two-digit year can denote.
            column_shape: The dominant shape of the column.
        """
        if self.shape in _INCOMPLETE_SHAPES and self.shape != column_shape:
            return float("nan")
        if self.shape == TIME_ONLY_SHAPE:
            return 0.0
        try:
            return (_make_date(self.get_fields(day_first), max_year) - _EPOCH).total_seconds()
        except ValueError:
            return float("nan")


def infer_max_year(years: Collection[str]) -> int:
    """Returns the latest year that two digits should denote in a column with these year tokens."""
    current_year = datetime.date.today().year
    default_max_year = current_year + _DEFAULT_FUTURE_YEARS
    four_digit_years = [int(year) for year in years if len(year) == 4]
    if four_digit_years and max(four_digit_years) - min(four_digit_years) < 100:
        return min(max(default_max_year, max(four_digit_years)), min(four_digit_years) + 99)
    two_digit_years = {int(year) for year in years if len(year) == 2}
    # The century boundary must not fall within the column's range of years.
    candidates = range(current_year - 25, current_year + 25)
    valid_candidates = [
        year for year in candidates if two_digit_years.isdisjoint({year % 100, (year + 1) % 100})
    ]
    return min(
        valid_candidates, key=lambda year: abs(year - default_max_year), default=current_year
    )


def are_month_day_pairs(dates: Sequence[DateTokens]) -> bool:
    """Returns whether dates such as `Jan-19` are a month and a day, not a month and a year."""
    fields = [date.get_fields(False) for date in dates if date.shape in ("b n", "n b")]
    numbers, months = (
        {date_fields["y"] for date_fields in fields},
        {date_fields["m"] for date_fields in fields},
    )
    if len(months) == 1 and months <= _NON_ENGLISH_MONTH_NUMBERS.keys():
        return True  # `Set 12` and `Gen 10` are not dates.
    if not all(1 <= int(number) <= 31 for number in numbers):
        return False
    is_unpadded = any(len(number) == 1 for number in numbers)
    is_sparse = len(numbers) > 4 and len(fields) < min(3, 0.8 * len(months)) * len(numbers)
    is_single_month = len(months) == 1 and len(numbers) > 4
    return is_unpadded or is_sparse or is_single_month or {"30", "31"} <= numbers


def may_be_year_first(dates: Sequence[DateTokens]) -> bool:
    """Returns whether, in dates such as `20/03/25`, the last token is distributed like a day."""
    token_lists = [
        date.tokens
        for date in dates
        if date.shape in (SLASHED_SHAPE, DOTTED_SHAPE) and len(date.tokens[2]) < 3
    ]
    first_numbers, last_numbers = (
        {int(tokens[0]) for tokens in token_lists},
        {int(tokens[2]) for tokens in token_lists},
    )
    return (
        len(last_numbers) >= 20
        and 30 <= max(last_numbers) <= 31
        and min(last_numbers) >= 1
        and len(first_numbers) < len(last_numbers)
    )


def _get_token_shape(token: str) -> str:
    if token.isdigit():
        return {1: "n", 2: "n", 4: "Y"}.get(len(token), "?")
    return "b" if token in MONTH_NUMBERS else token.replace("b", "?").replace("n", "?")


def _make_date(fields: dict[str, str], max_year: int) -> datetime.date:
    """Returns the first day of the period in `fields`. Raises `ValueError` if it is invalid."""
    if len(fields.get("y", "")) not in (2, 4):
        raise ValueError("Expected a year of two or four digits.")
    year = int(fields["y"])
    if len(fields["y"]) == 2:
        year = max_year - (max_year - year) % 100
    elif "d" not in fields and not 1600 <= year < 2200:  # An identifier such as 1234-5.
        raise ValueError(f"Expected a year from 1600 to 2199. Received: {year}")
    if "w" in fields:
        return datetime.date.fromisocalendar(year, int(fields["w"]), int(fields.get("u", 1)))
    if "q" in fields:
        return datetime.date(year, 3 * int(fields["q"]) - 2, 1)
    month = fields.get("m", "1")
    return datetime.date(year, MONTH_NUMBERS.get(month) or int(month), int(fields.get("d", 1)))
