"""Running a command on a cluster's head, through Ray's Jobs API, so that it outlives this machine."""

import json
import os
import re
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from viac_ray.cluster.address import jobs_client
from viac_ray.errors import EXIT_FAILED, EXIT_REFUSED, EXIT_STOPPED, UserError, one_line
from viac_ray.provenance.bundle import bundled
from viac_ray.provenance.user_code import Found
from viac_ray.provenance.versions import current_versions
from viac_ray.runs import Run
from viac_ray.storage.files import Folder
from viac_ray.storage.marker import storage_problem

# All that the user wrote travels in files, and none of it through the shell.
_ENTRYPOINT = "exec python -m viac_ray.cli.job"
_TERMS = "viac-terms.json"
_GREETING = re.compile(r"^viac job: process (\d+) on (.*)\n", re.MULTILINE)


class Submitted:
    """A job that does the named `work`. The head must be able to read the file `marker` in the storage."""

    def __init__(
        self,
        address: str,
        work: str,
        storage: Folder,
        marker: str | None = None,
        runs: Sequence[Run] = (),
        code: Mapping[str, Found] = {},
    ) -> None:
        self._address, self._client, self._shown = address, jobs_client(address), 0
        self.process: tuple[int, str] | None = None  # This is its pid and host, once it has started.
        self.exit_code: int | None = None
        terms = {"code": current_versions()["code"], "work": work, "storage": str(storage), "marker": marker}
        with bundled(runs, code) as folder, self._contact():
            (folder / _TERMS).write_text(json.dumps(terms))
            self.id: str = self._client.submit_job(
                entrypoint=_ENTRYPOINT,
                submission_id=f"viac-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}",
                runtime_env={"working_dir": str(folder)},
            )

    def lines(self, until: Callable[[], bool] = lambda: False) -> Iterator[str]:
        """What the command prints, up to its end, which sets `exit_code`, or until told."""
        while True:
            enough = until()
            with self._contact():
                info = self._client.get_job_info(self.id)
                log = self._client.get_job_logs(self.id)
            if greeting := _GREETING.search(log):
                self.process = (int(greeting[1]), greeting[2])
                lines = log[greeting.end() :].split("\n")[:-1]
                yield from lines[self._shown :]
                self._shown = max(self._shown, len(lines))
            if info.status.is_terminal():
                if not greeting:
                    last_words = (log.strip() or info.message or "").rpartition("\n")[2]
                    raise UserError(
                        f"The job did not start on the head ({last_words}).\n"
                        "Start Ray with the environment that has viac-ray activated."
                    )
                self.exit_code = info.driver_exit_code
                if self.exit_code not in (0, EXIT_FAILED, EXIT_REFUSED, EXIT_STOPPED):
                    cause = (info.message or info.status).splitlines()[0].partition(", last available")[0]
                    yield f"viac: The Ray job ended early ({cause}). `viac resume` continues a sweep."
                    self.exit_code = EXIT_STOPPED
            if enough or self.exit_code is not None:
                return
            time.sleep(0.5)

    @contextmanager
    def _contact(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RuntimeError) as error:
            raise UserError(
                f"Lost contact with {self._address} ({one_line(error)}).\n"
                "A sweep that had started goes on while its head lives: see `viac status`."
            ) from None


@contextmanager
def accepted_job() -> Iterator[tuple[str, Folder, Any]]:
    """On the head: yields the work, the storage, and what the marker file holds."""
    print(f"viac job: process {os.getpid()} on {socket.gethostname()}", flush=True)
    terms = json.loads(Path(_TERMS).read_text())
    if terms["code"] != current_versions()["code"]:
        raise UserError(
            "The cluster's viac-ray is not the same code as this machine's, so results could differ.\n"
            "Install the same commit on both, or rebuild the cluster's image."
        )
    storage, marker = Folder.at(terms["storage"]), terms["marker"]
    if marker and (problem := storage_problem(storage, marker)):
        raise UserError(f"The cluster's head: {problem}")
    # Another Ray node on this machine would replace the folder, and torch dies in a deleted one.
    with tempfile.TemporaryDirectory(prefix="viac-job-") as own, chdir(shutil.copytree(".", f"{own}/job")):
        yield terms["work"], storage, marker and json.loads(storage.read(marker))
