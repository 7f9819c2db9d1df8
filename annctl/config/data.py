"""Schema of the `data` section."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, field_validator

from annctl import limits
from annctl.config.sources import (
    SPLIT_NAMES,
    DataFrameSource,
    QuerySource,
    Source,
    check_database,
    serialize_source,
)
from annctl.config.values import (
    ConfigSection,
    SplitFraction,
    Text,
    Texts,
    ensure_list,
    make_shorthand_validator,
)
from annctl.names import normalize_column_name


def _expand_tab_name(value: Any) -> Any:
    return "\t" if value in ("tab", "\\t") else value


TaskName = Literal["binary", "multiclass", "multilabel", "regression", "anomaly", "forecast"]
_Targets = Annotated[list[Text], Field(min_length=1, max_length=limits.MAX_TARGETS)]
_KeyColumns = Annotated[list[Text], Field(min_length=1, max_length=8)]
_LabelSeparator = Annotated[str, Field(min_length=1, max_length=8)]
_FieldSeparator = Annotated[
    str, Field(pattern=r"^[\t -!#-~]$"), make_shorthand_validator(_expand_tab_name, str)
]


class DatabaseQuery(ConfigSection):
    """A SQL query and the database that runs it."""

    database: str
    """postgresql://USER@HOST/NAME or sqlite:///FILE. ${NAME} comes from the environment."""
    query: Annotated[str, Field(min_length=1)]

    @field_validator("database")
    @classmethod
    def _validate_database(cls, url: str) -> str:
        check_database(url)
        return url


def _parse_source(value: Any) -> Source:
    if isinstance(value, DataFrameSource | QuerySource):
        return value
    if isinstance(value, dict):
        return QuerySource(**dict(DatabaseQuery.model_validate(value)))
    return TypeAdapter(Text).validate_python(value)


_Source = Annotated[
    Source,
    PlainValidator(_parse_source, json_schema_input_type=Text | DatabaseQuery),
    PlainSerializer(serialize_source),
]
_Sources = Annotated[list[_Source], make_shorthand_validator(ensure_list, list[_Source] | _Source)]


class DataConfig(ConfigSection):
    """The `data` section: the data sources, and how to read and split them."""

    train: Annotated[_Sources, Field(min_length=1)]
    """A table, several tables, a glob, a directory of class directories, or a database query."""
    validation: _Sources = Field(default_factory=list)
    """Rows to validate on, in place of `fit.validation_split`."""
    test: _Sources = Field(default_factory=list)
    test_split: SplitFraction = 0.2
    """The fraction of `train` held out when there is no `test`."""
    target: Text | _Targets | None = None
    """The column to predict, or a list of several."""
    positive: Text | dict[Text, Text] | None = None
    task: TaskName | dict[Text, TaskName] | None = None
    """With several targets, this, `positive` and `tag_separator` can be given by target."""
    tag_separator: _LabelSeparator | dict[Text, _LabelSeparator] | None = None
    """The separator between the labels in a cell of a multi-label target."""
    weight: Text | None = None
    """A column of sample weights."""
    exposure: Text | None = None
    """A column that the expected target is proportional to, such as the time insured."""
    group: Text | _KeyColumns | None = None
    """A column of group ids, or several. The rows of a group stay in the same split."""
    time: Text | _KeyColumns | None = None
    """A time column, or several such as [year, month]. The latest rows are held out."""
    window: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Predict each row, or each forecast, from this many rows before it."""
    horizon: Annotated[int, Field(ge=1, le=2000)] | None = None
    """Forecast this many steps of each series."""
    known: Texts = Field(default_factory=list)
    """Future covariates: columns whose values are known for the steps to forecast."""
    frequency: Text | None = None
    """The time between two rows of a series, such as 'monthly' or '15 minutes'."""
    timezone: Text | None = None
    """The IANA time zone of a forecast, such as Europe/Berlin. By default, that of `time`."""
    fill_gaps: Literal["zero", "mask"] | None = None
    """Whether a step without a row has the value 0, or an unknown one."""
    holidays: Texts = Field(default_factory=list)
    """Public holidays as future covariates: a country such as US, a subdivision such as US-IL."""
    columns: Texts = Field(default_factory=list)
    """Names for a file without a header."""
    missing: Texts = Field(default_factory=list)
    """Extra values that mean 'missing'."""
    sheet: Text | None = None
    separator: _FieldSeparator | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    date_format: str | None = None

    @property
    def sources_by_split(self) -> dict[str, list[Source]]:
        """The sources of "train", "validation" and "test". The last two may be empty."""
        return {name: getattr(self, name) for name in SPLIT_NAMES}

    @property
    def targets(self) -> list[str]:
        """The names of the target columns."""
        return [] if self.target is None else ensure_list(self.target)

    @property
    def group_columns(self) -> list[str]:
        """The names of the columns of `group`."""
        return [] if self.group is None else ensure_list(self.group)

    @property
    def time_columns(self) -> list[str]:
        """The names of the columns of `time`."""
        return [] if self.time is None else ensure_list(self.time)

    @property
    def is_anomaly_detection(self) -> bool:
        """Whether the network reconstructs its input, which requires no target."""
        if isinstance(self.task, dict):
            return "anomaly" in self.task.values()
        return self.task == "anomaly"


def get_target_setting[T](column: str | None, value: T | Mapping[str, T] | None) -> T | None:
    """Returns the setting for the target `column`, from a shared value or a mapping by target."""
    if not isinstance(value, Mapping):
        return value
    by_name = {normalize_column_name(name): setting for name, setting in value.items()}
    return by_name.get(normalize_column_name(column or ""))


def format_target_setting(targets: list[str]) -> list[str] | str | None:
    """Returns the shortest value of `data.target` that names the columns `targets`."""
    if len(targets) > 1:
        return targets
    return targets[0] if targets else None
