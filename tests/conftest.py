import os
from pathlib import Path

import pytest
from hypothesis import settings

# Set before Ray or MLflow is imported, here or in any process that a test starts.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    AWS_EC2_METADATA_DISABLED="true",
    MUJOCO_GL="disable",
    OMP_NUM_THREADS="1",
    PYTHONPATH=os.pathsep.join(
        [str(Path(__file__).parent / "support"), *os.environ.get("PYTHONPATH", "").split()]
    ),
)
for users_own in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "VIAC_STORAGE"):
    os.environ.pop(users_own, None)

# These files and folders drive several parts together, so `make test-fast` leaves them out.
WHOLE = (
    *("agents/test_purity", "agents/test_users_algorithms", "envs/test_batched", "search/test_takeover"),
    *("api/test_notebook", "agents/test_every_pair", "envs/test_quirks", "playback/test_eval"),
    *("provenance/test_data_files", "reliability/", "report/test_mlflow", "rllib/test_algorithms"),
    *(
        "rllib/test_tune",
        "search/test_agenda",
        "sweep/test_end_to_end",
        "sweep/test_restore",
        "tabular/test_command",
        "tracking/",
    ),
)


def pytest_itemcollected(item):
    if item.nodeid.removeprefix("tests/").startswith(WHOLE):
        item.add_marker("whole")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
