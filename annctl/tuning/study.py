"""An Optuna study, persisted in SQLite so that an interrupted search can resume."""

import hashlib
import logging
import math
from operator import itemgetter

import optuna
from optuna.trial import FrozenTrial, TrialState

from annctl.config.plugins import find_plugin_error
from annctl.config.raw_config import RawConfig
from annctl.errors import AnnctlError, UserError
from annctl.runs.job import TrainingJob
from annctl.training.worker_process import WorkerError
from annctl.tuning.objective import Objective
from annctl.tuning.results import StudySummary, TrialSummary

log = logging.getLogger(__name__)


class Study:
    """Samples hyperparameters with Optuna's TPE sampler, starting from the config's own values.

    Args:
        job: Identifies the study, and the directory of its database.
        objective: Evaluates a trial.
        trial_count: The total number of trials, including those of earlier invocations.
    """

    def __init__(self, job: TrainingJob, objective: Objective, trial_count: int) -> None:
        self.objective = objective
        self._trial_count = trial_count
        self._study = _open_study(job, objective)
        if finished_count := len(self._get_finished_trials()):
            log.info(f"Continuing after {finished_count} trials of this search.")
        elif not self._study.get_trials(states=[TrialState.WAITING]):
            self._study.enqueue_trial(objective.get_initial_params())

    @property
    def remaining_trial_count(self) -> int:
        """The number of trials still to run."""
        return max(0, self._trial_count - len(self._get_finished_trials()))

    def start_trial(self) -> optuna.Trial:
        """Returns a new trial with its parameters sampled."""
        trial = self._study.ask()
        self.objective.suggest_params(trial)
        return trial

    def finish_trial(self, trial: optuna.Trial, value: float | None) -> None:
        """Records the result of `trial`. Without a finite `value`, it counts as pruned."""
        if value is None or not math.isfinite(value):
            self._study.tell(trial, state=TrialState.PRUNED)
            status = "pruned"
        else:
            self._study.tell(trial, value)
            status = f"{self.objective.metric} {value:.4g}"
        log.info(f"Trial {len(self._get_finished_trials())} of {self._trial_count}: {status}")

    def run_locally(self) -> None:
        """Runs the remaining trials sequentially in this process."""
        for _ in range(self.remaining_trial_count):
            trial = self.start_trial()
            self.finish_trial(trial, self._evaluate_trial(trial))

    def summarize_trials(self) -> StudySummary:
        """Returns the finished trials and the best of them."""
        numbered_trials = enumerate(self._get_finished_trials(), 1)
        trials = [self._summarize_trial(number, trial) for number, trial in numbered_trials]
        completed = [(trial["value"], trial) for trial in trials if trial["value"] is not None]
        if not completed:
            hint = "Check that 'annctl train' succeeds with this config, and narrow the ranges."
            raise AnnctlError("No trial finished.", hint)
        _, best_trial = min(completed, key=itemgetter(0))
        return {"trials": trials, "best": best_trial, "metric": self.objective.metric}

    def build_best_config(self) -> RawConfig:
        """Returns the config with the best trial's hyperparameters."""
        return self.objective.apply_params(self._study.best_trial.params)

    def _get_finished_trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(states=[TrialState.COMPLETE, TrialState.PRUNED])

    def _evaluate_trial(self, trial: optuna.Trial) -> float | None:
        """Returns the objective's value, or None if the trial was pruned or failed."""

        def report_loss(step: int, loss: float) -> None:
            trial.report(loss, step)
            if trial.should_prune():
                raise optuna.TrialPruned

        try:
            return self.objective.evaluate_params(trial.params, report_loss)
        except optuna.TrialPruned:
            return None
        except WorkerError:
            raise  # The installation or the machine is at fault, not the hyperparameters.
        except AnnctlError as error:
            if find_plugin_error(error):
                raise
            if isinstance(error, UserError) and not self._get_finished_trials():
                raise  # The first trial uses the config's own values.
            log.warning(f"A trial failed: {error.problem}")
            return None

    def _summarize_trial(self, number: int, trial: FrozenTrial) -> TrialSummary:
        return {
            "number": number,
            "state": trial.state.name.lower(),
            "settings": self.objective.decode_params(trial.params),
            "value": trial.value if trial.state == TrialState.COMPLETE else None,
        }


def _open_study(job: TrainingJob, objective: Objective) -> optuna.Study:
    """Creates or loads the study for this job and these ranges. Interrupted trials are failed."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    job.parent_directory.mkdir(parents=True, exist_ok=True)
    key = hashlib.sha256(f"{job.key}{objective.ranges}".encode()).hexdigest()[:20]
    database_path = job.parent_directory / f".tune-{key}.db"
    study = optuna.create_study(
        storage=optuna.storages.RDBStorage(f"sqlite:///{database_path}"),
        study_name="annctl",
        pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=3),
        load_if_exists=True,
    )
    for interrupted_trial in study.get_trials(states=[TrialState.RUNNING]):
        study.tell(interrupted_trial.number, state=TrialState.FAIL)
    seed = job.config.seed + len(study.trials)
    study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=6)
    return study
