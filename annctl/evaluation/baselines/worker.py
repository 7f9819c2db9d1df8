"""The entry point of the worker process that trains the baselines."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.feature_extraction.text import TfidfTransformer

from annctl.tasks.base import Task, has_target
from annctl.tasks.baseline_models import BaselineTrainingData

_MAX_TREE_CATEGORY_COUNT = 250


def train_baselines(problem: dict[str, Any]) -> Iterator[tuple[int, str, np.ndarray]]:
    """Trains each target's baselines on the job that `baselines._build_job` describes.

    Yields:
        The target's index, the baseline's name, and the baseline's outputs.
    """
    is_used = problem["roles"] != "unused"
    x_train = problem["x"][:, is_used]
    x_eval = problem["x_eval"][:, is_used]
    roles = problem["roles"][is_used]
    encoded = _encode_for_linear_model(np.concatenate([x_train, x_eval]), len(x_train), roles)
    is_categorical = (roles == "id") & (x_train.max(axis=0) < _MAX_TREE_CATEGORY_COUNT)
    tasks = problem["tasks"]
    jobs = [(name, index) for index, task in enumerate(tasks) for name in task.baselines]
    # Boosting runs last, so that a timeout does not skip the faster baselines.
    for name, target_index in sorted(jobs, key=lambda job: job[0] == "boosting"):
        if name == "boosting" and not problem["trees"]:
            continue
        train_features, eval_features = (
            (x_train, x_eval)
            if name == "boosting"
            else (encoded[: len(x_train)], encoded[len(x_train) :])
        )
        training_data = BaselineTrainingData(
            train_features,
            problem[f"truth_{target_index}"],
            problem[f"weight_{target_index}"],
            is_categorical,
        )
        fold_ids = problem.get(f"fold_{target_index}")
        yield (
            target_index,
            name,
            _fit_and_predict(tasks[target_index], name, training_data, eval_features, fold_ids),
        )


def _fit_and_predict(
    task: Task,
    name: str,
    training_data: BaselineTrainingData,
    x_eval: Any,
    fold_ids: np.ndarray | None,
) -> np.ndarray:
    """Returns the outputs for `x_eval`, then the out-of-fold outputs if given `fold_ids`."""
    is_labeled = (
        has_target(training_data.y_true)
        if task.column
        else np.ones(len(training_data.y_true), bool)
    )
    eval_outputs = task.fit_baseline(name, training_data[np.flatnonzero(is_labeled)])(x_eval)
    if fold_ids is None:
        return eval_outputs
    out_of_fold = np.zeros((len(fold_ids), task.output_width))
    for fold_id in np.unique(fold_ids):
        model = task.fit_baseline(
            name, training_data[np.flatnonzero(is_labeled & (fold_ids != fold_id))]
        )
        out_of_fold[fold_ids == fold_id] = model(
            training_data.x[np.flatnonzero(fold_ids == fold_id)]
        )
    return np.concatenate([eval_outputs, out_of_fold])


def _encode_for_linear_model(rows: np.ndarray, train_row_count: int, roles: np.ndarray) -> Any:
    """Scales, one-hot encodes or TF-IDF weights each column, fitted on the leading rows."""
    encoders = {
        "number": preprocessing.StandardScaler(),
        "id": preprocessing.OneHotEncoder(handle_unknown="ignore"),
        "token": TfidfTransformer(sublinear_tf=True),
    }
    blocks = []
    for role, encoder in encoders.items():
        if (values := rows[:, roles == role].astype(float)).size:
            values = _count_tokens(values) if role == "token" else values
            blocks.append(encoder.fit(values[:train_row_count]).transform(values))
    if np.all(roles == "number"):
        return blocks[0]
    return sparse.hstack(list(map(sparse.csr_matrix, blocks)), "csr")


def _count_tokens(token_ids: np.ndarray) -> Any:
    rows, positions = np.nonzero(token_ids)
    coordinates = (rows, token_ids[rows, positions].astype(int))
    return sparse.csr_matrix(
        (np.ones(len(rows)), coordinates), (len(token_ids), int(token_ids.max()) + 1)
    )
