"""An MLflow client that waits while a server says that it is busy, and fails at once on anything else.

MLflow's own retries cannot tell the two apart: they would spend minutes on a mistyped address.
"""

import re
import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from viac_ray.redact import redact, without_secrets
from viac_ray.runs import spelled
from viac_ray.tracking.location import connect, is_server

PATIENCE_SECONDS = 120.0
UPLOAD_PATIENCE_SECONDS = 20.0  # Curves wait behind an upload.
FIRST_PAUSE_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 10.0
_POINTS_PER_REQUEST = 1000
# MLflow keeps the status only in the message, unless the reply was one of its own errors.
_BUSY = re.compile(r"(too many|error code) (429|503)\b|^(TEMPORARILY_UNAVAILABLE|REQUEST_LIMIT_EXCEEDED)")


class PatientClient:
    """It has `MlflowClient`'s methods. Each is safe to repeat, as a 503 may follow a write that worked."""

    def __init__(self, uri: str) -> None:
        self._client, self._is_server = connect(uri), is_server(uri)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        seconds = UPLOAD_PATIENCE_SECONDS if name.startswith("log_artifact") else PATIENCE_SECONDS
        return self._patience(seconds).wraps(getattr(self._client, name))

    def create_run(self, experiment_id: str, start_time: int | None, tags: Mapping[str, str]) -> Any:
        """Makes one run, however many requests that takes."""
        mark, asked = secrets.token_hex(8), False

        def create() -> Any:
            nonlocal asked
            made = asked and self.search_runs([experiment_id], f"tags.`mlflow.viac.request` = '{mark}'")
            asked = True
            # The UI hides a tag whose name starts with `mlflow.`.
            marked = {**tags, "mlflow.viac.request": mark}
            return made[0] if made else self._client.create_run(experiment_id, start_time, marked)

        return self._patience(PATIENCE_SECONDS)(create)

    def log_points(self, run_id: str, points: Sequence[Metric]) -> None:
        """Sends them a request at a time, so that a busy server never makes us start over."""
        for start in range(0, len(points), _POINTS_PER_REQUEST):
            self.log_batch(run_id, metrics=points[start : start + _POINTS_PER_REQUEST])

    def label(self, run_id: str, tags: Mapping[str, str], settings: Mapping[str, Any] = {}) -> None:
        """Sets a run's tags, and shows any settings as its params, without their secrets."""
        params = [
            Param(name, redact(spelled(name, value))) for name, value in without_secrets(settings).items()
        ]
        self.log_batch(run_id, params=params, tags=[RunTag(*each) for each in tags.items()])

    def _patience(self, seconds: float) -> Retrying:
        def is_busy(error: BaseException) -> bool:
            return self._is_server and isinstance(error, MlflowException) and bool(_BUSY.search(str(error)))

        pauses = wait_exponential(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
        return Retrying(
            retry=retry_if_exception(is_busy), wait=pauses, stop=stop_after_delay(seconds), reraise=True
        )
