"""An MLflow client that waits while a server says that it is busy, and fails at once on anything else.

MLflow's own retries cannot tell the two apart: they would spend minutes on a mistyped address.
"""

import re
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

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
        patience = UPLOAD_PATIENCE_SECONDS if name.startswith("log_artifact") else PATIENCE_SECONDS
        return partial(self._patiently, patience, getattr(self._client, name))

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

        return self._patiently(PATIENCE_SECONDS, create)

    def log_points(self, run_id: str, points: Sequence[Metric]) -> None:
        """Sends them a request at a time, so that a busy server never makes us start over."""
        for start in range(0, len(points), _POINTS_PER_REQUEST):
            self.log_batch(run_id, metrics=points[start : start + _POINTS_PER_REQUEST])

    def label(self, run_id: str, tags: Mapping[str, str], params: Mapping[str, str] | None = None) -> None:
        """Sets a run's tags, and any params."""
        given = [Param(*each) for each in (params or {}).items()]
        self.log_batch(run_id, params=given, tags=[RunTag(*each) for each in tags.items()])

    def _patiently(self, seconds: float, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        deadline, pause = time.monotonic() + seconds, FIRST_PAUSE_SECONDS
        while True:
            try:
                return call(*args, **kwargs)
            except MlflowException as error:
                if not (self._is_server and _BUSY.search(str(error))) or time.monotonic() > deadline:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
