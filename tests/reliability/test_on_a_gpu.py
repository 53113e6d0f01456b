"""The whole GPU path, as a user meets it. It needs no MLflow, which a GPU host may lack."""

import pytest
from sweeps import User, points, undisturbed


@pytest.mark.gpu
def test_a_sweep_takes_the_gpu_unasked_and_resumes_exactly_in_the_same_pack(tmp_path):
    grid = {"expectile": [0.5, 0.8], "seeds": 2, "steps": 1000, "resources": {"runs_per_trial": 4}}
    with User(tmp_path, **grid) as user:
        driver = user.start("sweep", "s.yaml", TOY_DELAY="0.01")
        user.wait_for_progress(60)
        driver.terminate()
        user.finish(driver, 75)
        user.run("resume", "s")
        assert {each.commit.versions[-1]["device"] for each in user.standings()} == {"cuda"}
        assert points(user.export()) == undisturbed(user.sweep.last_launch().runs, "cuda", together=True)
