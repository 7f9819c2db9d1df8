"""Runs a study's trials on a Ray cluster, through Ray Tune."""

import io
import logging
import math
import tempfile
from contextlib import redirect_stdout
from typing import Any

import ray
from ray import tune

from annctl.config.plugins import Plugin, PluginError, find_plugin_error, list_plugins
from annctl.errors import AnnctlError, UserError
from annctl.training.worker_process import WorkerError
from annctl.tuning.objective import REPORT_COUNT, Objective
from annctl.tuning.study import Study


def run_study_on_cluster(study: Study, address: str) -> None:
    """Runs the remaining trials, one per CPU or GPU of the cluster at `address`.

    Raises:
        WorkerError: LightGBM failed on a node. No hyperparameter value is at fault.
        PluginError: A plugin raised an exception on a node.
    """
    study.objective.prepare_for_cluster()
    _connect_to_cluster(address)
    try:
        _run_trials(study, address)
    finally:
        ray.shutdown()


def _connect_to_cluster(address: str) -> None:
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except ray.exceptions.AuthenticationError as error:
        hint = "Copy the cluster's token to ~/.ray/auth_token, or set RAY_AUTH_TOKEN."
        raise UserError(f"Authentication to the Ray cluster at {address} failed.", hint) from error
    except (ConnectionError, ValueError) as error:
        hint = "Start one with 'ray start --head'."
        raise UserError(f"No Ray cluster is reachable at {address}.", hint) from error


def _run_trials(study: Study, address: str) -> None:
    objective = study.objective
    resource = "GPU" if objective.device == "gpu" else "CPU"
    worker_count = int(ray.cluster_resources().get(resource, 0))
    if not worker_count:
        raise UserError(f"The cluster at {address} has no {resource} for trials.")
    scheduler = tune.schedulers.ASHAScheduler(
        time_attr="step",
        metric="loss",
        mode="min",
        max_t=REPORT_COUNT + 1,
        grace_period=3,
        reduction_factor=2,
    )
    tune_config = tune.TuneConfig(
        search_alg=_StudySearcher(study),
        scheduler=scheduler,
        num_samples=study.remaining_trial_count,
        max_concurrent_trials=worker_count,
        reuse_actors=True,  # TensorFlow then starts once per worker.
    )
    trainable = tune.with_parameters(_run_trial, objective=objective, plugins=list_plugins())
    trainable = tune.with_resources(trainable, {resource: 1})
    stopper = _WorkerErrorStopper()
    # Ray prints a banner at any verbosity.
    with tempfile.TemporaryDirectory() as storage_directory, redirect_stdout(io.StringIO()):
        run_config = tune.RunConfig(storage_path=storage_directory, verbose=0, stop=stopper)
        tune.Tuner(trainable, tune_config=tune_config, run_config=run_config).fit()
    if stopper.error:
        raise stopper.error


def _run_trial(config: dict[str, Any], objective: Objective, plugins: list[Plugin]) -> None:
    def report_loss(step: int, loss: float) -> None:
        tune.report({"step": step, "loss": loss})

    try:
        if plugins:
            from annctl.network.plugins import load_plugin_copies

            load_plugin_copies(plugins)
        value = objective.evaluate_params(config["params"], report_loss)
    except Exception as cause:
        if not (error := cause if isinstance(cause, WorkerError) else find_plugin_error(cause)):
            raise
        failure = (error.problem, error.hint, isinstance(error, PluginError))
        # Ray passes a searcher no exceptions. The scheduler ignores the loss at step 0.
        tune.report({"step": 0, "loss": math.inf, "worker_error": failure})
    else:
        tune.report({"step": REPORT_COUNT, "loss": value, "value": value})


class _WorkerErrorStopper(tune.Stopper):
    """Stops all trials once one reports a `WorkerError` or `PluginError`, stored in `error`."""

    def __init__(self) -> None:
        self.error: AnnctlError | None = None

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if "worker_error" in result:
            problem, hint, is_from_plugin = result["worker_error"]
            self.error = (PluginError if is_from_plugin else WorkerError)(problem, hint)
        return "worker_error" in result

    def stop_all(self) -> bool:
        return self.error is not None


class _StudySearcher(tune.search.Searcher):
    """Connects Ray Tune to a `Study`. Ray's OptunaSearch records pruned trials as complete."""

    def __init__(self, study: Study) -> None:
        super().__init__("loss", "min")
        self._study = study
        self._running_trials: dict[str, Any] = {}

    def suggest(self, trial_id: str) -> dict[str, Any]:
        trial = self._running_trials[trial_id] = self._study.start_trial()
        return {"params": trial.params}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        trial, result = self._running_trials.pop(trial_id), result or {}
        if "worker_error" not in result:  # Such a trial does not count toward `--trials`.
            self._study.finish_trial(trial, result.get("value"))

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Ray snapshots its searcher, but the study is already persisted.
