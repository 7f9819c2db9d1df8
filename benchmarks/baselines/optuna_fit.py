"""Optuna with median pruning and a tuned Keras `fit`: `DATA TRIALS EPOCHS`.

Prints the best validation loss.
"""

import sys

import keras
import optuna
import pandas as pd

data_path, trial_count, epochs = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
frame = pd.read_csv(data_path).sample(frac=0.8, random_state=0)
y, x = (frame.pop("y") == "class1").to_numpy(), pd.get_dummies(frame).to_numpy("float32")


def run_trial(trial: optuna.Trial) -> float:
    """Trains one trial and returns its final validation loss."""

    def report_and_prune(epoch: int, logs: dict[str, float]) -> None:
        trial.report(logs["val_loss"], epoch)
        if trial.should_prune():
            raise optuna.TrialPruned

    hidden = keras.layers.Dense(trial.suggest_int("units", 8, 128, log=True), "relu")
    model = keras.Sequential([hidden, keras.layers.Dense(1, "sigmoid")])
    learning_rate = trial.suggest_float("rate", 1e-4, 0.1, log=True)
    model.compile(
        keras.optimizers.Adam(learning_rate), "binary_crossentropy", steps_per_execution=25
    )
    pruning = keras.callbacks.LambdaCallback(on_epoch_end=report_and_prune)
    history = model.fit(x, y, 32, epochs, 0, [pruning], 0.2, validation_batch_size=512)
    return history.history["val_loss"][-1]


sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=6)
pruner = optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=epochs * 3 // 10 - 1)
study = optuna.create_study(sampler=sampler, pruner=pruner)
study.optimize(run_trial, trial_count)
print(study.best_value)
