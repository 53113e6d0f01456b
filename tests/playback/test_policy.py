import sys
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from packs import MODERN, documented_algorithms
from stored import fingerprints

import viac_ray
from viac_ray.errors import UserError
from viac_ray.playback.rollout import play
from viac_ray.runs import forget_users_code
from viac_ray.storage.run_writer import RunWriter


def load(trained):
    return viac_ray.load_policy("tiny", trained.run.id[:8], storage=trained.storage)


@pytest.mark.parametrize("algorithm", ["td3", "sac", "td7"])
@pytest.mark.parametrize("options", [{}, MODERN])
def test_a_loaded_policy_earns_what_training_logged(train, algorithm, options):
    trained = train(algorithm=algorithm, actor_lr=0.01, **options)
    policy = load(trained)
    episodes = [play(policy, policy.task.make(), number) for number in range(2)]
    assert (policy.run.id, policy.step, episodes[0].steps) == (trained.run.id, 40, 20)
    assert np.mean([episode.reward for episode in episodes]) == pytest.approx(trained.logged, rel=1e-5)


def test_a_users_algorithm_is_rebuilt_to_play_or_named_if_it_is_missing(train, tmp_path, monkeypatch):
    (tmp_path / "own_ddpg.py").write_text(documented_algorithms(tmp_path)["ddpg.py"])
    monkeypatch.syspath_prepend(tmp_path)
    trained = train(algorithm="own_ddpg:DDPG", normalize_obs=True, actor_lr=0.01)
    policy = load(trained)
    rewards = [play(policy, policy.task.make(), number).reward for number in range(2)]
    assert np.mean(rewards) == pytest.approx(trained.logged, rel=1e-5)
    (tmp_path / "own_ddpg.py").unlink()
    del sys.modules["own_ddpg"]
    forget_users_code()
    with pytest.raises(UserError, match="cannot import own_ddpg:DDPG"):
        load(trained)


def test_a_curve_that_was_taken_over_has_no_policy_and_says_whose_to_play(train):
    trained = train()
    RunWriter(trained.sweep.run(trained.run)).record(checkpoints=[], taken_from="longer")
    with pytest.raises(UserError, match=r"no policy at step 40: .* the sweep longer"):
        load(trained)


def test_a_downloaded_file_gives_the_same_policy_on_one_observation_or_many(train, tmp_path):
    trained = train()
    folder, file = trained.sweep.run(trained.run), tmp_path / "policy.safetensors"
    file.write_bytes(folder.policy_file(trained.run, folder.latest()))
    observations = np.random.default_rng(0).uniform(-1, 1, (3, 5, 2))
    actions, policy = load(trained)(observations), viac_ray.load_policy(file)
    assert actions.shape == (3, 5, 2)
    np.testing.assert_allclose(policy(observations[2, 4].tolist()), actions[2, 4], atol=1e-6)
    with pytest.raises(ValueError, match="observes 2 numbers, but was given 4"):
        policy(np.zeros(4))


def test_dm_controls_own_observations_are_flattened_as_in_training(train):
    policy = load(train(env="walker-walk", max_episode_steps=10, eval_episodes=0))
    observation, _ = policy.task.make().reset(seed=0)
    assert list(observation) != sorted(observation)
    flat = np.concatenate([np.ravel(observation[key]) for key in sorted(observation)])
    np.testing.assert_array_equal(policy(observation), policy(flat))


def test_an_environments_faults_are_reported(train):
    policy = load(train(env="toys:Faulty-v0", env_config={"fault": "raise", "seeds": []}))
    cut = play(policy, policy.task.make(fault="physics", seeds=None), 0)
    assert (cut.steps, cut.physics_error) == (2, True)
    with pytest.raises(UserError, match="the robot fell off the table"):
        play(policy, policy.task.make(seeds=None), 0)


def test_what_is_not_a_policy_is_explained(train, tmp_path):
    trained = train()
    (tmp_path / "text").write_text("not weights")
    safetensors.numpy.save_file({"weight": np.zeros(2)}, tmp_path / "foreign")
    for name, message in (
        ("text", "not a viac-ray"),
        ("foreign", "not a viac-ray"),
        ("tiny", "a sweep and a run"),
    ):
        with pytest.raises(UserError, match=message):
            viac_ray.load_policy(tmp_path / name)
    with pytest.raises(UserError, match="no checkpoint yet"):
        viac_ray.load_policy("tiny", f"{trained.run.group} seed=8", trained.storage)
    next(tmp_path.glob("storage/tiny/runs/*/state/*")).write_bytes(b"")
    with pytest.raises(UserError, match="is damaged"):
        load(trained)


def test_playing_on_an_edited_environment_warns(train, recwarn):
    trained = train()
    launch, code = trained.sweep.last_launch(), fingerprints([trained.run])
    trained.sweep.save_launch(2, replace(launch, code=code))
    assert viac_ray.load_policy("tiny", trained.run.id, trained.storage).task
    assert not [each for each in recwarn if "changed" in str(each.message)]
    trained.sweep.save_launch(3, replace(launch, code={key: {"toys": "older"} for key in code}))
    with pytest.warns(UserWarning, match="toys.py changed after this policy was trained"):
        assert viac_ray.load_policy("tiny", trained.run.id, trained.storage).task
