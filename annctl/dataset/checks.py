"""Data quality checks that run before training."""

from collections.abc import Iterator

from annctl.data.parsing.columns import ParsedColumn
from annctl.dataset.dataset import Dataset
from annctl.dataset.leakage import detect_target_leakage
from annctl.errors import format_quoted_list, quote_value
from annctl.features.identifiers import has_id_name
from annctl.features.input_issues import format_issue
from annctl.features.quality_checks import (
    collect_spelling_warnings,
    find_missing_value_sentinel,
    is_date_format,
)
from annctl.tasks.base import Task, has_target
from annctl.tasks.capabilities import ClassificationTask

_SAMPLE_ROW_COUNT = 10_000


def collect_data_warnings(dataset: Dataset) -> list[str]:
    """Returns a warning message for each likely problem in `dataset`."""
    sample = dataset.train[:: max(1, len(dataset.train) // _SAMPLE_ROW_COUNT)]
    if not sample.source.on_disk:
        sample = sample.shuffle(dataset.table.row_identity.content_hashes.values, seed=0)
    feature_names = [
        feature.column for feature in dataset.preprocessor.features if not feature.references_files
    ]
    features = sample.get_columns(feature_names)
    columns = features | sample.get_columns(dataset.roles.named_columns.targets)
    return [
        *detect_target_leakage(dataset, sample, features),
        *_check_retained_identifiers(dataset),
        *_check_train_test_overlap(dataset),
        *_check_held_out_times(dataset),
        *_check_split_keys(dataset, features),
        *_check_missing_value_sentinels(columns),
        *(
            warning
            for name, column in columns.items()
            for warning in collect_spelling_warnings(name, column)
        ),
        *(warning for task in dataset.tasks for warning in _check_rare_classes(dataset, task)),
        *_check_truncation(dataset),
    ]


def _check_retained_identifiers(dataset: Dataset) -> Iterator[str]:
    for name in dataset.roles.candidates:
        if name in dataset.preprocessor.features_by_column:
            yield (
                f"{quote_value(name)} looks like a row identifier, but predicts "
                "the target, so it is "
                "kept. If it means nothing for new rows, list it as 'drop' under preprocessing."
            )


def _check_train_test_overlap(dataset: Dataset) -> Iterator[str]:
    if dataset.config.data.validation and (
        overlap_count := dataset.validation_in_training_set.sum()
    ):
        yield (
            f"{overlap_count:,} of {len(dataset.validation):,} validation rows are also training "
            "rows, which hides overfitting and narrows the prediction intervals. "
            "Remove them from data.train or from data.validation."
        )
    if dataset.scored_split_name == "test" and (overlap_count := dataset.in_training_set.sum()):
        splits = "training or validation" if dataset.config.data.validation else "training"
        yield (
            f"{overlap_count:,} of {len(dataset.test):,} test rows are also {splits} rows, "
            "which inflates the metrics. Gates use only the other rows."
        )


def _check_held_out_times(dataset: Dataset) -> Iterator[str]:
    """In a warm start, the only rows that may be held out can precede the training rows."""
    keys = dataset.table.split_keys
    if not dataset.parent or keys.times is None or keys.is_grouped or dataset.has_test_file:
        return
    last_time = keys.times[dataset.train.row_indices].max()
    if earlier_count := (keys.times[dataset.test.row_indices] <= last_time).sum():
        yield (
            f"{earlier_count:,} of {len(dataset.test):,} test rows are no later than rows that the "
            "run of --init-from was trained on, so the metrics may be better than on later rows."
        )


def _check_split_keys(dataset: Dataset, features: dict[str, ParsedColumn]) -> Iterator[str]:
    """Yields a warning for each feature that should probably be `data.group` or `data.time`."""
    named = dataset.roles.named_columns
    [task, *other_tasks] = dataset.tasks
    is_single_regression = task.column and not task.classes and not other_tasks
    forecast_hint = " To forecast, also give data.horizon." if is_single_regression else ""
    for name, column in features.items():
        if has_id_name(name) and not named.group and name not in named.targets:
            yield (
                f"{quote_value(name)} looks like an ID that repeats, so one subject may be in both "
                "training and test rows. If so, name it as data.group."
            )
        if is_date_format(column.column_format) and not named.time:
            yield (
                f"{quote_value(name)} is a date. To test on the latest rows, as real use would, "
                f"name it as data.time.{forecast_hint}"
            )


def _check_missing_value_sentinels(columns: dict[str, ParsedColumn]) -> Iterator[str]:
    columns_by_sentinel: dict[float, list[str]] = {}
    for name, column in columns.items():
        if (sentinel := find_missing_value_sentinel(column)) is not None:
            columns_by_sentinel.setdefault(sentinel, []).append(name)
    for sentinel, names in columns_by_sentinel.items():
        yield (
            f"{sentinel:.15g} repeats far from the other values of {format_quoted_list(names, 4)}. "
            f"If it means 'missing', set data.missing: [{sentinel:.15g}]."
        )


def _check_rare_classes(dataset: Dataset, task: Task) -> Iterator[str]:
    if not isinstance(task, ClassificationTask) or not len(dataset.test):
        return
    if dataset.table.fitter.input_requirements.reconstructs_input:
        return
    y_true = dataset.train.y_true_by_target[dataset.tasks.index(task)]
    class_counts = task.compute_class_totals(y_true[has_target(y_true)], None)
    if rare_classes := [
        name for name, count in zip(task.classes, class_counts, strict=True) if count < 5
    ]:
        target_suffix = f" of {quote_value(task.column)}" if len(dataset.tasks) > 1 else ""
        yield (
            f"These classes{target_suffix} have fewer than 5 training rows, too few to learn or to "
            f"score:{format_quoted_list(rare_classes)}."
        )


def _check_truncation(dataset: Dataset) -> Iterator[str]:
    rows = dataset.train
    for feature in dataset.preprocessor.features:
        if not feature.can_be_truncated:
            continue
        column, summary = (
            rows.get_column(feature.column),
            dataset.preprocessing.summaries[feature.column],
        )
        if truncated_count := feature.find_issues(column, summary)["cut"].sum():
            count_text = f" in {truncated_count:,} of {len(rows):,} training rows"
            yield format_issue(
                "cut",
                feature.column,
                feature.format_issue_example("cut", column, summary),
                count_text,
            )
