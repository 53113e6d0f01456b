"""Evaluation episodes for every run of a pack at once. They are never stored or counted as steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from viac_ray.envs.bias import bias_metrics, discounted_returns, usable_steps
from viac_ray.envs.episodes import Ending
from viac_ray.envs.faults import Fault
from viac_ray.envs.pool import Pool
from viac_ray.envs.seeds import episode_seed
from viac_ray.envs.slots import Order, Outcome, Slot
from viac_ray.metrics import EVAL_PHYSICS_ERRORS, RETURN_MEAN, RETURN_STD


@dataclass(frozen=True)
class Evaluated:
    """What evaluation needs of an agent. Arrays are `[run, episode, ...]`."""

    # (obs, time) -> actions, and their entropy bonuses.
    act: Callable[[np.ndarray, int], tuple[np.ndarray, np.ndarray]]
    # (obs, actions) -> the mean of the live critics.
    estimate: Callable[[np.ndarray, np.ndarray], np.ndarray]
    episodes: int
    # If so, `act` samples in one further, last episode, and that alone gives the bias.
    sampled_episode: bool
    gamma: float | np.ndarray  # There is one for all runs, or one for each.
    bonus_every: int = 1  # The critics' values count an entropy bonus once in this many steps.


def evaluate(
    pool: Pool, agent: Evaluated, seeds: Sequence[int], step: int, live: np.ndarray
) -> list[dict[str, float] | Ending]:
    """Each run's `eval/` and `bias/` metrics. Uses the pool's environments after the first `len(seeds)`."""
    runs, width, limit = len(seeds), agent.episodes + agent.sampled_episode, pool.task.time_limit
    board = pool.board[runs:].reshape(runs, width)
    going = np.repeat(live[:, None], width, axis=1)
    gammas = np.broadcast_to(agent.gamma, runs).tolist()
    horizons = [pool.task.bias_steps(gamma) for gamma in gammas]
    # The episodes that give the bias may go on beyond the time limit, where only the bias counts them.
    stops = np.full((runs, width), limit)
    stops[:, -agent.sampled_episode :] = [[pool.task.evaluation_steps(gamma)] for gamma in gammas]
    rewards: list[np.ndarray] = []
    lengths, usable = np.zeros((runs, width), int), np.zeros((runs, width), int)
    physics_errors = np.zeros(runs, int)
    endings: dict[int, Ending] = {}

    def end(run: int, ending: Ending) -> None:
        endings.setdefault(run, ending)
        going[run] = False

    def carry_out(order: int) -> np.ndarray:
        board["order"] = going * order
        faults = pool.run()
        for index, fault in faults.items() if len(rewards) < limit else ():
            run, episode = divmod(index - runs, width)
            if board["outcome"][run, episode] == Outcome.PHYSICS_ERROR and order == Order.STEP:
                physics_errors[run] += 1
            else:
                end(run, Ending("failed", fault))
        moved = going & (board["outcome"] <= Outcome.TRUNCATED)
        at_limit = moved & (board["outcome"] == Outcome.TRUNCATED) & (len(rewards) + 1 == limit)
        going[(board["outcome"] != Outcome.OK) & ~at_limit] = False
        return moved

    for index, fault in _prepare(pool, going).items():
        end((index - runs) // width, Ending("failed", fault))
    board["seed"] = [[episode_seed(seed, "eval", step, i) for i in range(width)] for seed in seeds]
    carry_out(Order.RESET)
    bonuses, early_obs, early_actions = [], [], []
    while going.any():
        obs = board["obs"].copy()
        actions, bonus = agent.act(obs, len(rewards))
        finite = np.isfinite(actions).all(axis=-1)
        if len(rewards) >= limit:  # Whatever goes wrong beyond the limit only ends that episode.
            going &= finite
        for run in np.flatnonzero((going & ~finite).any(axis=1)).tolist():
            end(run, Ending("diverged", Fault("the policy's action is not finite")))
        board["action"] = actions
        if len(rewards) < max(horizons):
            early_obs.append(obs)
            early_actions.append(actions)
        moved = carry_out(Order.STEP)
        if len(rewards) >= limit:
            moved &= np.isfinite(board["reward"])
        lengths += moved
        going &= moved & (lengths < stops)
        rewards.append(np.where(moved, board["reward"], 0))
        bonuses.append(np.where(moved, bonus, 0))
    if not rewards:
        return [endings.get(run, {}) for run in range(runs)]

    for (run, episode), length in np.ndenumerate(lengths):
        # An episode cut short without a terminal state has that cut as its time limit.
        terminated = board["outcome"][run, episode] == Outcome.TERMINATED
        usable[run, episode] = min(horizons[run], length if terminated else usable_steps(length, gammas[run]))
    if agent.sampled_episode:
        usable[:, :-1] = 0
    counted = np.arange(len(early_obs))[:, None, None] < usable
    estimates = np.array(
        [agent.estimate(*pair) for pair in zip(early_obs, early_actions, strict=True)], float
    )
    discounts = np.array(gammas)[:, None]
    returns = discounted_returns(np.array(rewards), np.array(bonuses), discounts, agent.bonus_every)
    totals = np.sum(rewards[:limit], axis=0)[:, : agent.episodes]

    def metrics(run: int) -> dict[str, float]:
        row = {RETURN_MEAN: float(totals[run].mean()), RETURN_STD: float(totals[run].std())}
        if physics_errors[run]:
            row[EVAL_PHYSICS_ERRORS] = float(physics_errors[run])
        if (pairs := counted[:, run]).any():
            row |= bias_metrics(estimates[:, run][pairs], returns[: len(pairs), run][pairs])
        return row

    return [endings.get(run) or metrics(run) for run in range(runs)]


def _prepare(pool: Pool, going: np.ndarray) -> dict[int, Fault]:
    """Keeps earlier evaluations out of this one, so that a resume changes none of them."""
    runs, width = going.shape
    owners = {runs + place: place // width for place in np.flatnonzero(going).tolist()}
    if pool.task.may_hide_state:
        pool.forget_episodes(list(owners))
    if not pool.task.offers_state:
        return {}
    states = pool.call(Slot.carried_states, dict.fromkeys(owners.values(), ()))
    given = {index: (states[run][-1],) for index, run in owners.items() if isinstance(states[run], list)}
    answers = {index: states[run] for index, run in owners.items()} | pool.call(Slot.give_state, given)
    return {index: answer for index, answer in answers.items() if isinstance(answer, Fault)}
