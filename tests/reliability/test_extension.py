"""`viac sweep` makes runs exist: it adds to a sweep, and never mixes old results with new."""

import json

from sweeps import User, in_mlflow, points


def test_more_steps_seeds_and_expectiles_give_what_asking_at_first_would_have(tmp_path):
    final = ["steps=125", "seeds=2", "expectile=[0.5, 0.8]"]
    sweep = {"algorithm": ["td3", "sac", "td7"], "expectile": 0.8, "update_every": 10, "steps": 43}
    with User(tmp_path / "grown", **sweep) as user, User(tmp_path / "direct", **sweep) as direct:
        twins = [user.start("sweep", "s.yaml") for _ in range(2)]
        assert sorted(twin.wait() for twin in twins) == [0, 2], [twin.output() for twin in twins]
        assert [run["attempts"] for run in user.status()] == [1, 1, 1]
        assert "9 pending, 3 stopped" in user.run("sweep", "s.yaml", *final)
        direct.run("sweep", "s.yaml", *final)
        export = user.export()
        assert points(export) == points(direct.export())
        runs, published = in_mlflow(f"sqlite:///{user.storage}/mlflow.db")
        assert published == points(export, perf=True)
        assert {(run.info.status, run.data.tags["viac.policy_step"]) for run in runs.values()} == {
            ("FINISHED", "125")
        }

        assert json.loads(user.run("resume", "s", "--dry-run", "--json"))["trials"] == []
        changed = user.run("sweep", "s.yaml", *final, "gamma=0.6", "--dry-run")
        assert "`gamma` changed: 12 runs are new, and 12 of the last launch" in changed

        assert "never be extended" in user.run("prune", "s", code=1)  # Nobody answers the question.
        assert list(user.storage.glob("s/runs/*/replay/*"))
        user.run("prune", "s", "--yes")
        assert not list(user.storage.glob("s/runs/*/replay/*"))
        assert points(user.export(), perf=True) == points(export, perf=True)
        assert "was pruned at step 125" in user.run("sweep", "s.yaml", "steps=200", code=2)
