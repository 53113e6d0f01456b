import numpy as np
import pytest

from viac_ray.tabular import random_mdp


@pytest.fixture(params=range(8))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.fixture(params=["discounted", "finite-horizon"])
def mdp(request, rng):
    states, actions, branching = rng.integers(2, [9, 5, 5])
    seed = rng.integers(2**32)
    endless = random_mdp(states, actions, branching=branching, discount=rng.uniform(0.5, 0.9), seed=seed)
    return endless if request.param == "discounted" else endless.with_horizon(rng.integers(2, 6), discount=1)


@pytest.fixture
def random_policy(rng):
    return lambda mdp: rng.dirichlet(np.ones(mdp.actions), size=mdp.states)
