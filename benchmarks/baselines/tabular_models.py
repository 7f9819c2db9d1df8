"""Prints the test error of a tabular model with default settings: `MODEL DIRECTORY TARGET TASK`."""

import json
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from typing import Any

import pandas as pd
from sklearn import metrics


def preprocess_features(
    x: pd.DataFrame, x_test: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Drops ID columns and encodes dates. Returns both splits and the categorical columns."""
    combined = pd.concat([x, x_test], ignore_index=True)
    categorical_columns = []
    for column in x:
        if pd.api.types.is_numeric_dtype(x[column]):
            continue
        values = combined.pop(column)
        if values.dropna().astype(str).str.match(r"\d{4}[-/]\d\d[-/]\d\d").all():
            dates = pd.to_datetime(values, format="mixed", utc=True)
            combined[column] = (dates - dates.min()).dt.total_seconds()
            for component in ("month", "dayofweek", "hour"):
                combined[f"{column}_{component}"] = getattr(dates.dt, component)
        elif not x[column].is_unique:
            combined[column] = values.fillna("missing").astype(str).astype("category")
            categorical_columns.append(column)
    return combined[: len(x)], combined[len(x) :], categorical_columns


def predict(model: Any, x_test: pd.DataFrame, task: str) -> Any:
    """Returns predicted values for regression, and class probabilities otherwise."""
    return model.predict(x_test) if task == "regression" else model.predict_proba(x_test)


def get_estimator_suffix(task: str) -> str:
    """Returns the suffix of the estimator's class name for `task`."""
    return "Regressor" if task == "regression" else "Classifier"


def run_catboost(
    library: Any, x: pd.DataFrame, y: pd.Series, x_test: pd.DataFrame, task: str
) -> Any:
    """Fits CatBoost with native categorical features and predicts `x_test`."""
    x, x_test, categorical_columns = preprocess_features(x, x_test)
    model = getattr(library, f"CatBoost{get_estimator_suffix(task)}")
    fitted = model(verbose=0, cat_features=categorical_columns, allow_writing_files=False).fit(x, y)
    return predict(fitted, x_test, task)


def run_lightgbm(
    library: Any, x: pd.DataFrame, y: pd.Series, x_test: pd.DataFrame, task: str
) -> Any:
    """Fits LightGBM and predicts. Columns are numbered, as it rejects some names."""
    x, x_test = (
        split.set_axis(range(split.shape[1]), axis=1)
        for split in preprocess_features(x, x_test)[:2]
    )
    return predict(
        getattr(library, f"LGBM{get_estimator_suffix(task)}")(verbose=-1).fit(x, y), x_test, task
    )


def run_realmlp(
    library: Any, x: pd.DataFrame, y: pd.Series, x_test: pd.DataFrame, task: str
) -> Any:
    """Fits RealMLP-TD and predicts. It rejects missing values, so medians are imputed."""
    x, x_test, categorical_columns = preprocess_features(x, x_test)
    x, x_test = (split.fillna(x.median(numeric_only=True)) for split in (x, x_test))
    model = getattr(library, f"RealMLP_TD_{get_estimator_suffix(task)}")(
        random_state=0, device="cpu"
    )
    model.fit(x, y.to_numpy(), cat_col_names=categorical_columns)
    return predict(model, x_test, task)


def run_autogluon(
    library: Any, x: pd.DataFrame, y: pd.Series, x_test: pd.DataFrame, task: str
) -> Any:
    """Fits AutoGluon's medium preset for the task and its metric, and predicts `x_test`."""
    metric = {"regression": "rmse", "binary": "roc_auc", "multiclass": "log_loss"}[task]
    with tempfile.TemporaryDirectory() as directory:
        model = library.TabularPredictor(y.name, task, metric, path=directory, verbosity=0)
        model.fit(x.join(y), presets="medium_quality")
        predictions = predict(model, x_test, task)
    return predictions.sort_index(axis=1).to_numpy() if predictions.ndim > 1 else predictions


BASELINES: dict[str, tuple[str, Callable[..., Any]]] = {
    "catboost": ("catboost", run_catboost),
    "lightgbm": ("lightgbm", run_lightgbm),
    "realmlp": ("pytabkit", run_realmlp),
    "autogluon": ("autogluon.tabular", run_autogluon),
}


def evaluate_baseline(name: str, directory: str, target: str, task: str) -> dict[str, float]:
    """Returns the test error of the baseline `name` on one table."""
    module, fit_and_predict = BASELINES[name]
    library = import_module(module)
    x, x_test = (pd.read_csv(f"{directory}/{split}.csv.gz") for split in ("train", "test"))
    y, y_test = x.pop(target), x_test.pop(target)
    predictions = fit_and_predict(library, x, y, x_test, task)
    if task == "regression":
        error = metrics.root_mean_squared_error(y_test, predictions)
    elif task == "binary":
        error = 1 - metrics.roc_auc_score(y_test, predictions[:, 1])
    else:
        error = metrics.log_loss(y_test, predictions, labels=sorted(y.unique()))
    return {"error": error}


if __name__ == "__main__":
    print(json.dumps(evaluate_baseline(*sys.argv[1:])))
