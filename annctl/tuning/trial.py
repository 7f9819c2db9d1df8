"""The objective of a search: trains with sampled hyperparameters and scores the validation rows."""

from dataclasses import dataclass, replace
from statistics import fmean

from annctl.dataset.dataset import Dataset
from annctl.dataset.loading import adapt_dataset
from annctl.errors import UserError
from annctl.tasks.predictions import LabeledPredictions
from annctl.training.boosting.background import train_trees_in_background
from annctl.training.policy import plan_for_device
from annctl.tuning.objective import LossCallback, LossReporter, Objective, TrialParams


@dataclass(frozen=True)
class TuningObjective(Objective):
    """The objective of a model that predicts a table's rows."""

    dataset: Dataset

    @property
    def metric(self) -> str:
        """The name of the validation metric to minimize."""
        tasks = self.dataset.tasks
        if len(tasks) > 1:
            return "relative_loss"
        return tasks[0].loss_metric or "val_loss"

    def prepare_for_cluster(self) -> None:
        """Fills the cached properties, so that the rows are not preprocessed on every worker."""
        if self.dataset.train.source.on_disk:
            raise UserError(
                "This table is streamed through this machine's disk, so it cannot go to a cluster."
            )
        _ = self.dataset.preprocessed_train, self.dataset.preprocessed_validation

    def evaluate_params(self, params: TrialParams, report_loss: LossCallback) -> float:
        """Implements `Objective.evaluate_params`, including any trees."""
        from annctl.training.distribute import choose_devices
        from annctl.training.model_training import train_model

        config = self.apply_params(params).validate()
        dataset = adapt_dataset(self.dataset, config)
        if not dataset.has_validation:
            problem = "these members cannot each hold out a fold."
            hint = "Set fit.validation_split, so that every trial has the same validation rows."
            raise config.make_error(("model", "layers"), problem, hint)
        plan = plan_for_device(dataset, config, self.device)
        with train_trees_in_background(dataset, plan) as collect_trees:
            devices = choose_devices(plan.device, config.fit.deterministic)
            model = train_model(
                dataset, plan, devices, LossReporter(report_loss), collect_trees=collect_trees
            )
        if self.metric == "relative_loss":
            return compute_relative_loss(model.validation_predictions)
        if self.metric == "val_loss":
            return min(
                logs["val_loss"] for logs in model.training_result.history if "val_loss" in logs
            )
        return model.validation_predictions[0].compute_metric(self.metric)


def compute_relative_loss(predictions_by_target: list[LabeledPredictions]) -> float:
    """Returns the mean ratio of each target's loss to that of its best naive baseline."""
    ratios = []
    for predictions in filter(len, predictions_by_target):
        metric = predictions.task.loss_metric or ""
        baselines = predictions.task.predict_naive_baselines(predictions, None).values()
        baseline_loss = min(
            replace(predictions, predictions=baseline).compute_metric(metric)
            for baseline in baselines
        )
        if baseline_loss > 0:
            ratios.append(predictions.compute_metric(metric) / baseline_loss)
    return fmean(ratios) if ratios else float("nan")
