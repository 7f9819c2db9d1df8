"""Training without evaluation and export, which dominate the time of a small run."""

from helpers import make_dataset

from annctl.network.plan import resolve_training_plan
from annctl.training.distribute import choose_devices
from annctl.training.model_training import train_model
from annctl.training.observer import TrainingObserver

ADAM = {"optimizer": {"Adam": {"learning_rate": 0.01}}}
HIDDEN_LAYER = {"Dense": {"units": 16, "activation": "relu"}}


def make_model_config(*layer_specs):
    return {"layers": list(layer_specs)}


def fit_dataframe(frame, data=None, observer=None, checkpoint=None, **sections):
    """Returns the dataset and the model trained on it."""
    loaded_dataset = make_dataset(frame, data, **sections)
    devices = choose_devices("cpu")
    return loaded_dataset, train_model(
        loaded_dataset,
        resolve_training_plan(loaded_dataset),
        devices,
        observer or TrainingObserver(),
        checkpoint,
    )


def compute_test_scores(metric, frame, data=None, **sections):
    """Trains a model and returns the test-set value of `metric` for each target."""
    loaded_dataset, model = fit_dataframe(frame, data, **sections)
    return [
        predictions.compute_metric(metric)
        for predictions in model.predict_split(loaded_dataset.test)
    ]
