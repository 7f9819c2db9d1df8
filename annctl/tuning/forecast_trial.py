"""The objective of a forecast's search: the error of the validation backtest."""

from dataclasses import dataclass, replace

import numpy as np

from annctl.forecasting.dataset import SeriesDataset
from annctl.forecasting.device_plan import plan_forecast_for_device
from annctl.forecasting.model import ForecastModel
from annctl.forecasting.scoring import BacktestForecasts
from annctl.tasks.forecasting import ForecastTask
from annctl.tuning.objective import LossCallback, LossReporter, Objective, TrialParams


@dataclass(frozen=True)
class ForecastObjective(Objective):
    """Trains once, up to the validation steps, and scores its forecasts of them."""

    dataset: SeriesDataset

    @property
    def metric(self) -> str:
        """The metric that `train` compares with the baselines."""
        [task] = self.dataset.preprocessing.tasks
        return task.get_primary_metric(task.build_decision_rule(self.dataset.config))

    def prepare_for_cluster(self) -> None:
        """Does nothing, since the panel is already in memory."""

    def evaluate_params(self, params: TrialParams, report_loss: LossCallback) -> float:
        """Implements `Objective.evaluate_params`. The test steps stay held out."""
        from annctl.forecasting.trainer import ForecastTrainer
        from annctl.training.distribute import choose_devices

        dataset, backtest = self.dataset, self.dataset.validation_backtest
        assert backtest
        config = self.apply_params(params).validate()
        plan = plan_forecast_for_device(replace(dataset, config=config), self.device)
        [target] = plan.targets.items
        assert isinstance(target.task, ForecastTask)
        devices = choose_devices(plan.device, config.fit.deterministic)
        with devices.scope():
            trainer = ForecastTrainer(plan, dataset.inputs, dataset.panel, devices)
            epochs, observer = plan.config.fit.epochs or 0, LossReporter(report_loss)
            trainer.train(backtest.training_panel, observer, epochs, backtest, use_callbacks=True)
            model = ForecastModel(dataset.inputs, target.task, trainer.graph)
            forecasts = BacktestForecasts.from_backtest(model, backtest)
        rows = forecasts.to_scored_rows(target.task.calibrate([]), None, {})
        [y_true] = rows.y_true_by_target
        predictions = target.build_predictions(rows.output, y_true, np.ones(len(y_true)))
        return predictions.compute_metric(self.metric)
