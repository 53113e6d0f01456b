"""Prints the golden numbers: what twelve updates do, for every algorithm with every operator.

golden.json holds those of release 0.2.0. A change that moves them changes users' results. If that is
meant, say so in the changelog, and run:

    python tests/agents/golden.py > tests/agents/golden.json
"""

import json

import numpy as np

from viac_ray.agents.build import build_agent
from viac_ray.runs import Run, digest, resolve
from viac_ray.settings import OPERATORS
from viac_ray.training.engine import Engine

PAIRS = [f"{algorithm} {operator}" for operator, model in OPERATORS.items() for algorithm in model.algorithms]
# The rates are large, so that twelve updates matter, and all differ, so that none can pass for another.
SETTINGS = {
    "env": "golden",
    "actor_lr": 3e-3,
    "critic_lr": 5e-3,
    "alpha_lr": 2e-2,
    "encoder_lr": 2e-3,
    "polyak": 0.1,
    "hidden_size": 32,
    "batch_size": 32,
    "learning_starts": 40,
    "buffer_size": 100,
    "target_update_every": 3,
    "samples": 4,
    "target_samples": 2,
    "gradient_steps": 2,
}
OBS_SIZE, LOW, HIGH = 3, (-1.0, 0.0), (1.0, 4.0)
UPDATES = 12


def measure(pair):
    """The run's id, a hash of its state's names and shapes, and numbers that sum up its training."""
    algorithm, operator = pair.split()
    run = Run(resolve(SETTINGS | {"algorithm": algorithm, "operator": operator})[0], seed=7)
    engine = Engine(build_agent([run], OBS_SIZE, LOW, HIGH))
    engine.record = None  # Other tests hold a recording to the eager result.
    before = engine.state(0)
    random = np.random.RandomState(0)  # NumPy promises never to change this generator's numbers.
    with engine.arithmetic():
        for step in range(SETTINGS["learning_starts"] + UPDATES):
            obs, next_obs = random.normal(size=(2, OBS_SIZE))
            action = engine.act(obs[None])[0]
            reward, terminated = action @ obs[:2] + 1, step % 5 == 0
            engine.transitions[0] = [*obs, *action, reward, terminated, *next_obs]
            engine.store()
            if step >= SETTINGS["learning_starts"]:
                engine.update()
        episodes = run.settings["eval_episodes"] + engine.agent.stochastic
        actions, bonuses = engine.evaluation_action(random.normal(size=(1, episodes, OBS_SIZE)), clock=1)
    numbers = {name: values[0] for name, values in engine.agent.means.take().items()}
    numbers |= {"training action": action, "evaluation actions": actions, "entropy bonuses": bonuses}
    for name, array in engine.state(0).items():
        part = "counters" if name.endswith((".age", ".steps_taken")) else name.split(".")[0] + " moved"
        # TD7's `seen_range` starts at the largest float, which would hide where it ends.
        change = array.astype(float) - np.where(abs(before[name]) < 1e30, before[name], 0)
        numbers[part] = np.append(numbers.get(part, []), change)
    return {
        "id": run.id,
        "state": digest({name: [array.shape, str(array.dtype)] for name, array in before.items()}),
        "norms": {name: float(f"{np.linalg.norm(values):.7g}") for name, values in numbers.items()},
    }


if __name__ == "__main__":
    print(json.dumps({pair: measure(pair) for pair in PAIRS}, indent=1))
