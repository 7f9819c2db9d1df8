"""scikit-learn baselines for the network. They are fitted only in the baseline subprocess."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from annctl.tasks.tweedie import GAMMA_POWER


@dataclass(frozen=True)
class BaselineTrainingData:
    """The training rows of a baseline model."""

    x: Any
    y_true: np.ndarray
    weight: np.ndarray
    is_categorical: np.ndarray  # mask of the columns of `x` that hold low-cardinality ids

    def __getitem__(self, indices: np.ndarray) -> Self:
        return replace(
            self, x=self.x[indices], y_true=self.y_true[indices], weight=self.weight[indices]
        )

    @property
    def sample_weight(self) -> np.ndarray | None:
        """The weights, or None if all are 1, since scikit-learn bins weighted rows slowly."""
        return None if np.all(self.weight == 1) else self.weight


def fit_classifier(
    name: str, training_data: BaselineTrainingData, class_count: int
) -> Callable[[Any], np.ndarray]:
    """Fits baseline `name`, and returns a function that predicts (rows, classes) probabilities."""
    from sklearn import dummy, ensemble, linear_model

    counts = np.unique(training_data.y_true, return_counts=True)[1]
    if len(counts) == 1:
        model = dummy.DummyClassifier()
    elif name == "linear":
        model = linear_model.LogisticRegression(max_iter=300)
    else:
        # The early-stopping split is stratified, and fails on a class with one row.
        allows_early_stopping = bool(counts.min() > 1)
        model = _build_boosting_model(
            ensemble.HistGradientBoostingClassifier, training_data, allows_early_stopping
        )
    model.fit(training_data.x, training_data.y_true, sample_weight=training_data.sample_weight)

    def predict_probabilities(x: Any) -> np.ndarray:
        output = np.zeros((x.shape[0], class_count))
        output[:, model.classes_.astype(int)] = model.predict_proba(x)
        return output

    return predict_probabilities


def fit_regressor(
    name: str, training_data: BaselineTrainingData, power: float | None = None
) -> Callable[[Any], np.ndarray]:
    """Fits baseline `name` and returns its predict function. `power` selects a Tweedie loss."""
    from sklearn import ensemble, linear_model

    if name == "linear" and power:
        penalty = np.average(training_data.y_true, weights=training_data.weight) ** (
            2 - power
        ) / len(training_data.y_true)
        model = linear_model.TweedieRegressor(power=power, alpha=penalty, max_iter=300)
    elif name == "linear":
        model = linear_model.Ridge()
    else:
        model = _build_boosting_model(
            ensemble.HistGradientBoostingRegressor, training_data, allows_early_stopping=True
        )
        if power:  # No intermediate Tweedie power is supported.
            model.set_params(loss="gamma" if power == GAMMA_POWER else "poisson")
    return model.fit(
        training_data.x, training_data.y_true, sample_weight=training_data.sample_weight
    ).predict


def fit_isolation_forest(training_data: BaselineTrainingData) -> Callable[[Any], np.ndarray]:
    """Fits an isolation forest, and returns a function whose score is higher for anomalies."""
    from sklearn import ensemble

    forest = ensemble.IsolationForest(random_state=0).fit(
        training_data.x, sample_weight=training_data.sample_weight
    )
    return lambda x: -forest.score_samples(x)


def _build_boosting_model(
    model_class: Any, training_data: BaselineTrainingData, allows_early_stopping: bool
) -> Any:
    early_stopping = allows_early_stopping and len(training_data.y_true) >= 1000
    return model_class(
        categorical_features=training_data.is_categorical,
        early_stopping=early_stopping,
        random_state=0,
    )
