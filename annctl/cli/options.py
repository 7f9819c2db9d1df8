"""Options that several commands share."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from annctl.cli.output import reserve_stdout_for_json
from annctl.config.sources import QuerySource, Source, check_database, get_object_url
from annctl.errors import UserError

if TYPE_CHECKING:
    from annctl.config.raw_config import RawConfig
    from annctl.runs.run import Run


class Device(StrEnum):
    """The device to train on."""

    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


ConfigPath = Annotated[Path, Argument(metavar="CONFIG", help="A YAML config.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key: fit.epochs=20.")
]
TrainingData = Annotated[
    Path | None, Option("--data", metavar="FILE", help="Use this in place of data.train.")
]
LabeledData = Annotated[
    str | None, Option(metavar="FILE", help="Labeled rows. Default: the run's test rows.")
]
Sql = Annotated[
    str | None,
    Option("--sql", metavar="QUERY", help="Read this query, with a database's URL as the FILE."),
]
Plugins = Annotated[
    list[str] | None,
    Option(
        "--plugin",
        metavar="FILE|MODULE",
        help="Import your own Keras code. Repeatable; adds to ANNCTL_PLUGINS.",
    ),
]
Seed = Annotated[int | None, Option(metavar="N", help="Use this in place of the config's seed.")]
DeviceChoice = Annotated[Device, Option(help="The device to train on.")]
RunChoice = Annotated[
    str | None,
    Option("--run", metavar="DIR|NAME", help="A run's directory or name. Default: the latest."),
]
Threshold = Annotated[
    float | None, Option(metavar="X", help="Use this in place of the run's threshold.")
]
PredictionsFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="A .csv, .tsv, .parquet, .jsonl or .xlsx file. Default: stdout."),
]
Sheet = Annotated[
    str | None, Option("--sheet", metavar="NAME", help="The sheet, if the file is a workbook.")
]
Decimal = Annotated[str | None, Option("--decimal", metavar=".|,", help="The file's decimal mark.")]
DateFormat = Annotated[
    str | None, Option("--date-format", metavar="FORMAT", help="The file's dates, as in %d/%m/%Y.")
]
Encoding = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="The file's encoding, such as cp1251.")
]
Values = Annotated[
    list[str] | None,
    Option("--value", metavar="NAME=VALUE", help="A column whose name cannot be a flag."),
]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write the checks as JUnit XML.")]
Summary = Annotated[Path | None, Option(metavar="FILE", help="Write a Markdown summary.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
Verbose = Annotated[bool, Option("--verbose", help="Show TensorFlow's log, and tracebacks.")]


def import_plugins(locations: list[str] | None, as_json: bool) -> None:
    """Imports the plugins that ANNCTL_PLUGINS lists, then those of --plugin."""
    variable = os.environ.get("ANNCTL_PLUGINS", "").replace(os.pathsep, ",")
    if locations := [*filter(None, map(str.strip, variable.split(","))), *(locations or [])]:
        from annctl.network.plugins import load_plugins

        if as_json:
            reserve_stdout_for_json()
        load_plugins(locations)


def read_raw_config(
    config_path: Path, overrides: list[str] | None, data: Path | None, seed: int | None = None
) -> RawConfig:
    """Reads a config file and applies --set, --data and --seed, without validating it."""
    from annctl.config.raw_config import RawConfig

    raw_config = RawConfig.read(config_path, overrides or ())
    if data is not None:
        raw_config.set_value(("data", "train"), data, "--data")
    if seed is not None:
        raw_config.set_value(("seed",), seed, "--seed")
    return raw_config


def parse_source(location: str | None, sql: str | None) -> Source | None:
    """Converts a FILE option to a path, an object URL or, with --sql, a database query."""
    if sql is None:
        return None if location is None else get_object_url(location) or Path(location)
    try:
        check_database(location or "")
    except ValueError as error:
        raise UserError(f"--sql needs a database in place of the file: {error}.") from None
    return QuerySource(location or "", sql)


def open_run(requested_run: str | None, must_pass: bool = False) -> Run:
    """Opens a run by directory or name, or the latest, and logs which unless given its path."""
    from annctl.runs.lookup import find_run

    run = find_run(requested_run, must_pass)
    if requested_run is None or Path(requested_run) != run.path:
        logging.getLogger(__name__).info(f"Using {run.path}")
    return run


def parse_column_values(flags: list[str], values: list[str] | None) -> dict[str, str]:
    """Parses `--age 32`, `--age=32` and `--value age=32` into a value for each column."""
    pairs = list(_parse_flag_pairs(flags))
    for assignment in values or []:
        name, separator, value = assignment.partition("=")
        if not separator:
            raise UserError(f"--value {assignment}: expected NAME=VALUE.")
        pairs.append((name, value))
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise UserError(f"'{name}' is given twice.")
    return dict(pairs)


def _parse_flag_pairs(flags: list[str]) -> Iterator[tuple[str, str]]:
    arguments = iter(flags)
    for argument in arguments:
        if not argument.startswith("--"):
            raise UserError(
                f"Expected a flag such as --age, found '{argument}'.",
                "Give a file of rows as --input FILE, and put quotes around a value with spaces.",
            )
        name, separator, value = argument[2:].partition("=")
        if separator:
            yield name, value
            continue
        next_argument = next(arguments, None)
        if next_argument is None or (next_argument.startswith("--") and next_argument != "--"):
            raise UserError(f"--{name} needs a value.")
        yield name, next_argument
