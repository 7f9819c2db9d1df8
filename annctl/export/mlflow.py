"""Exports a run as an MLflow model of the `python_function` flavor, without pickles."""

import tempfile
import warnings
from importlib.metadata import packages_distributions, version
from pathlib import Path

import mlflow.pyfunc
import pyarrow as pa
from mlflow.models import ModelSignature
from mlflow.types.schema import AnyType, ColSpec, DataType, Schema

from annctl.data.column_format import list_source_columns
from annctl.export.directories import copy_package, copy_run
from annctl.export.requirements import list_pinned_requirements
from annctl.runs.run import LITERT_FILE, Run

_LOADER_MODULE = "annctl.api.pyfunc"
_TENSORFLOW_PACKAGES = ("keras", "tensorflow")


def write_mlflow_model(run: Run, output_directory: Path, output_schema: pa.Schema) -> None:
    """Fills an empty directory. `output_schema` describes the DataFrame that the model returns."""
    requirements = list_pinned_requirements(
        run, () if run.has_file(LITERT_FILE) else _TENSORFLOW_PACKAGES
    )
    mlflow_packages = sorted(set(packages_distributions()["mlflow"]))
    requirements += [f"{name}=={version(name)}" for name in mlflow_packages]
    with (
        tempfile.TemporaryDirectory(prefix="annctl-") as staging_directory,
        warnings.catch_warnings(),
    ):
        # An input example would copy training rows into the export.
        warnings.filterwarnings("ignore", ".*An input example was not provided")
        copy_run(run, Path(staging_directory, "run"))
        copy_package(Path(staging_directory))
        mlflow.pyfunc.save_model(
            str(output_directory),
            loader_module=_LOADER_MODULE,
            data_path=f"{staging_directory}/run",
            code_paths=[f"{staging_directory}/annctl"],
            pip_requirements=requirements,
            signature=_build_signature(run, output_schema),
            metadata={"columns": run.preprocessor.column_types, "targets": run.targets.columns},
        )


def _build_signature(run: Run, output_schema: pa.Schema) -> ModelSignature:
    outputs = Schema([ColSpec(_get_mlflow_type(field.type), field.name) for field in output_schema])
    if run.is_forecast:  # An input schema would reject the dict of `history` and `future`.
        return ModelSignature(outputs=outputs)
    # MLflow would reject int64 values for a double column, and numbers for a string column.
    input_names = list_source_columns(
        run.preprocessor.column_formats | run.record.data.order_formats
    )
    return ModelSignature(Schema([ColSpec(AnyType(), name) for name in input_names]), outputs)


def _get_mlflow_type(arrow_type: pa.DataType) -> DataType | AnyType:
    if pa.types.is_floating(arrow_type):
        return DataType.float if pa.types.is_float32(arrow_type) else DataType.double
    if pa.types.is_integer(arrow_type):
        return DataType.long
    if pa.types.is_boolean(arrow_type):
        return DataType.boolean
    if pa.types.is_temporal(arrow_type):
        return DataType.datetime
    if pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type):
        return DataType.string
    return AnyType()
