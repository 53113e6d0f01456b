"""A search with real trials."""

import json

import pytest
from sweeps import User, in_mlflow, points, undisturbed, wait_until

from viac_ray import Sweep

SEARCH = {
    "expectile": 0.7,
    "actor_lr": [1e-6, 0.01],
    "critic_lr": 0.01,
    "seeds": 2,
    "steps": 150,
    "search": {"confirm_seeds": 5},
}


@pytest.mark.slow
def test_a_killed_search_ends_with_the_numbers_of_undisturbed_runs_which_another_sweep_takes_over(tmp_path):
    with User(tmp_path, **SEARCH) as user:
        user.start("sweep", "s.yaml", TOY_DELAY="0.005")
        wait_until(lambda: user.standings() and user.sweep.last_launch().races()[0].decisions.rounds)
        user.kill_everything()
        assert not json.loads(user.run("status", "s", "--json"))["search"]["done"]

        said = user.run("resume", "s")
        assert "2 cut, 12 finished" in said and "actor_lr=1e-06 won" in said
        runs, exported = user.sweep.last_launch().runs, points(user.export())
        assert exported == undisturbed(runs)
        shown, published = in_mlflow(f"sqlite:///{user.storage}/mlflow.db")
        assert [point for point in published if not point[1].startswith("perf/")] == exported
        assert (
            sorted(run.data.tags["viac.state"] for run in shown.values()) == ["cut"] * 2 + ["finished"] * 12
        )

        plain = ["sweep", "s.yaml", "name=plain", "search=null"]
        assert "with no policy" in user.run(*plain, "steps=125", "actor_lr=1e-6")
        # The cut runs go on from their checkpoints. The winner's, now pruned, must start over.
        Sweep.open("s", storage=user.storage).prune()
        assert "Taking over 2 runs from the sweep s." in user.run(*plain, "steps=175")
        longer = Sweep.open("plain", storage=user.storage)
        assert points(longer.results()) == undisturbed(longer.plan(address="local").runs)
