"""`train --mlflow`: logs a run to the server that MLflow's environment variables name."""

import logging
import os
import sys
from contextlib import redirect_stdout

from annctl.errors import UserError, redact_passwords, require_extra
from annctl.runs.run import Run

log = logging.getLogger(__name__)


def check_mlflow() -> None:
    """Raises `UserError` if MLflow or its tracking store is unusable. Called before training."""
    require_extra("mlflow", "mlflow")
    # Its own default is to retry for four minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "2")
    try:
        with redirect_stdout(sys.stderr):
            from annctl.workflows.mlflow_logging import validate_experiment

            validate_experiment()
    except Exception as error:  # Its stores and their drivers share no class of errors.
        raise UserError(
            f"MLflow cannot log to its tracking store: {_format_error(error)}",
            "Set MLFLOW_TRACKING_URI to a running server, or train without --mlflow. "
            "A SQLite store needs: pip install sqlalchemy alembic",
        ) from None


def _format_error(error: Exception) -> str:
    return redact_passwords(" ".join(str(error).split()))


def log_to_mlflow(run: Run) -> str | None:
    """Logs `run` and returns the MLflow run ID. On failure, warns and returns None."""
    try:
        with redirect_stdout(sys.stderr):  # MLflow prints links, and stdout may hold JSON.
            from annctl.workflows.mlflow_logging import log_run

            return log_run(run)
    except Exception as error:  # Its stores and their drivers share no class of errors.
        reason = _format_error(error)
        log.warning(f"Logging to MLflow failed, but the run is safe in {run.path}: {reason}")
        return None
