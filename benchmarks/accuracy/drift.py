"""False-positive rate of drift detection on i.i.d. rows, and its power on shifted rows."""

from typing import Any

import numpy as np

from annctl.config.raw_config import load_config
from annctl.dataset.dataset import Dataset
from annctl.dataset.loading import load_dataset
from annctl.dataset.split import Split
from annctl.evaluation.drift import DriftDetector
from annctl.evaluation.drift_reference import DriftReference
from annctl.evaluation.drift_sets import FeatureSets
from benchmarks.data.synthetic import write_table
from benchmarks.measurement import BenchmarkOptions, print_row

_SPLIT_COUNT, _SAMPLES_PER_SPLIT, _SAMPLE_SIZE = 10, 20, 200


def run_benchmark(options: BenchmarkOptions) -> None:
    """Counts drift alarms on 50/50 splits of the real tables and on a million synthetic rows."""
    rng = np.random.default_rng(0)
    sample_alarms, full_alarms, shifted_alarms = [], [], []
    for directory, spec in options.load_suite().values():
        data = {"train": directory / "train.csv.gz", "target": spec["target"], "test_split": 0.5}
        for seed in range(_SPLIT_COUNT):
            dataset = _load_dataset(data, seed)
            test_split = dataset.test
            sample_alarms += [
                _detect_drift(dataset, _sample_rows(test_split, rng))
                for _ in range(_SAMPLES_PER_SPLIT)
            ]
            full_alarms.append(_detect_drift(dataset, test_split))
            shifted_alarms.append(
                _detect_drift(dataset, _sample_rows(_drop_lowest_quartile(dataset), rng))
            )
    for name, alarms in (
        (f"{_SAMPLE_SIZE} held-out rows", sample_alarms),
        ("half of each table", full_alarms),
        (f"{_SAMPLE_SIZE} rows without a column's lowest quartile", shifted_alarms),
    ):
        print_row(name, f"{sum(alarms)} alarms in {len(alarms):,}")

    data = {"train": write_table("t.csv", 1_002_000), "target": "y", "test_split": 0.998}
    datasets = (_load_dataset(data, seed) for seed in range(_SPLIT_COUNT))
    alarm_count = sum(_detect_drift(dataset, dataset.test) for dataset in datasets)
    print_row("a million held-out synthetic rows", f"{alarm_count} alarms in {_SPLIT_COUNT}")


def _load_dataset(data: dict[str, Any], seed: int) -> Dataset:
    return load_dataset(load_config({"data": data, "seed": seed}))


def _sample_rows(rows: Split, rng: np.random.Generator) -> Split:
    return rows[rng.permutation(len(rows))[:_SAMPLE_SIZE]]


def _drop_lowest_quartile(dataset: Dataset) -> Split:
    """Returns the test rows above the first quartile of the column with the most quantiles."""
    summaries, rows = dataset.preprocessing.summaries, dataset.test
    name = max(summaries, key=lambda name: len(summaries[name].edges))
    return rows[np.argsort(rows.get_column(name).values)[len(rows) // 4 :]]


def _detect_drift(dataset: Dataset, rows: Split) -> bool:
    summaries, features = dataset.preprocessing.summaries, dataset.preprocessor.features
    feature_sets = [FeatureSets(feature, summaries[feature.column]) for feature in features]
    detector = DriftDetector(feature_sets, DriftReference.from_summaries(feature_sets))
    detector.add_chunk(rows.get_columns(dataset.preprocessor.column_formats))
    return any(column["drifted"] for column in detector.compute_drift()[0].values())
