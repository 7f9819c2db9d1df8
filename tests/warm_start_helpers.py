"""Builds the parent of a warm start from a dataset, without training a network."""

import tempfile
from dataclasses import replace
from pathlib import Path

from helpers import ROOT, make_config

from annctl.config.raw_config import load_config
from annctl.dataset.loading import load_dataset
from annctl.dataset.warm_start.parent import ParentRun
from annctl.network.plan import resolve_training_plan
from annctl.runs.lineage import describe_ancestor
from annctl.runs.record import RefitRecord, TabularDataRecord
from annctl.runs.row_hashes import load_used_rows, save_row_hashes
from annctl.runs.run import KERAS_MODEL_FILE, Run

STORED_RUNS_DIRECTORY = ROOT / "tests" / "runs"


def make_parent(dataset, refit_rows=None):
    """Stores what `train` would of `dataset`, except the model, and returns it as a parent."""
    plan, directory, parent = (
        resolve_training_plan(dataset),
        Path(tempfile.mkdtemp(dir=".")),
        dataset.parent,
    )
    save_row_hashes(directory, dataset, plan.config, refit_rows)
    record = replace(
        Run.open(STORED_RUNS_DIRECTORY / "format_3" / "exposure").record,
        config=plan.config.to_dict(),
        data=TabularDataRecord.from_dataset(dataset, {}, None),
        preprocessor=dataset.preprocessor,
        targets=plan.targets,
        dropped_columns=dataset.preprocessing.drop_reasons,
        refit=refit_rows and RefitRecord(row_count=len(refit_rows), epoch_count=1, seconds=0),
        lineage=[*parent.run.record.lineage, describe_ancestor(parent.run)] if parent else [],
        checksums={KERAS_MODEL_FILE: "0"},
    )
    run = Run(directory, record)
    return ParentRun(run, load_used_rows(run))


def make_child_dataset(parent, frame, data=None, **sections):
    return load_dataset(load_config(make_config(frame, data, **sections)), parent)
