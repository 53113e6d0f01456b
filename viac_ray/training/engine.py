"""An agent and its replay on a device, behind NumPy arrays. Each call replays a recorded graph."""

import errno
import logging
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.backends import python_native

from viac_ray.agents.agent import Agent, Phase
from viac_ray.agents.noise import Noise
from viac_ray.agents.replay import Replay
from viac_ray.errors import one_line
from viac_ray.runs import users_learning_code
from viac_ray.training.capture.cuda_graph import record_cuda_graph
from viac_ray.training.capture.guard import Function, Recorder, ReplayMismatch, capture
from viac_ray.training.capture.purity import Witness
from viac_ray.training.capture.tape import TapeRecorder

# Torch's CPU allocator, the CUDA runtime and CUDA's libraries raise errors that have no type of their own.
_ALLOCATION_FAILED = ("DefaultCPUAllocator:", "std::bad_alloc", "CUDA error: out of memory", "_ALLOC_FAILED")
# A GPU works behind the host. With a longer queue of updates, a stop could not be served in time.
MOST_QUEUED = 32
_log = logging.getLogger(__name__)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether host or GPU memory ran out, in `error` or in any error that its traceback would show."""
    seen: list[BaseException] = []
    link: BaseException | None = error
    while link is not None and link not in seen:
        if isinstance(link, MemoryError | torch.OutOfMemoryError):
            return True
        if isinstance(link, OSError) and link.errno == errno.ENOMEM:
            return True
        if isinstance(link, RuntimeError) and any(words in str(link) for words in _ALLOCATION_FAILED):
            return True
        seen.append(link)
        link = link.__cause__ if link.__suppress_context__ else link.__context__
    return False


def _attributes(agent: Agent) -> dict[tuple[str, str], object]:
    parts = {"algorithm": agent, "operator": agent.operator}
    return {
        (k, name): v
        for k, part in parts.items()
        for name, v in (vars(part) | dict(part.named_buffers())).items()
    }


class _Inlet:
    """An array on the host and its twin at a fixed address on the device. On a CPU they are one."""

    def __init__(self, device: torch.device, *shape: int) -> None:
        self._host = torch.zeros(shape, pin_memory=device.type == "cuda")
        self.array, self.tensor = self._host.numpy(), self._host.to(device)

    def send(self) -> Tensor:
        """Starts the copy to the device. The array may be refilled once any later result is fetched."""
        return self.tensor.copy_(self._host, non_blocking=True)


class Engine:
    """Acts, stores, updates and evaluates for all of a pack's runs at once. Arrays are `[run, ...]`.

    Each kind of call is recorded at its first use, and replayed from then on. A CPU needs no recording, so
    if one fails there, the engine goes on eagerly, with the same numbers. There, a user's code is watched
    for one call before it is recorded.

    Attributes:
        record: What makes the recordings. Set it to None before the first call to run eagerly.
        must_record: Whether a failed recording is an error, as it is on a GPU.
        notes: Sentences for the user, to be stored with each run.
        transitions: The array that `store` reads, `[run, transition]`.
        updates: How many updates each run has had.
    """

    def __init__(self, agent: Agent) -> None:
        self.agent, self.device = agent, agent.updates.device
        self.updates = self._queued = 0
        self._normalizer: Any = agent.policy.normalizer
        settings, shape, runs = agent.settings, agent.shape, len(agent.runs)
        capacity = min(settings.buffer_size, agent.runs[0].steps or settings.buffer_size)
        self.gammas = [run.settings["gamma"] for run in agent.runs]
        sizes = shape.obs_size, shape.action_size
        self.replay = Replay(self.gammas, capacity, *sizes, self.device, settings.n_step)
        self.must_record = self.device.type == "cuda"
        if self.device.type == "cuda":
            # Torch would hand some products to Triton, which needs a C compiler that a node may lack.
            python_native.triton.disable()  # type: ignore[attr-defined]
        self.record: Recorder | None = record_cuda_graph if self.must_record else TapeRecorder()
        self._witness = (
            Witness(agent) if users_learning_code(agent.runs[0]) and not self.must_record else None
        )
        self._watched: set[Hashable] = set()
        self.notes: list[str] = []
        self._graphs: dict[Hashable, Function] = {}
        seeds = [run.seed for run in agent.runs]

        self._transitions = _Inlet(self.device, runs, self.replay.rows.shape[-1])
        self.transitions = self._transitions.array[:, : self.replay.transition_size]
        self._obs = _Inlet(self.device, runs, 1, shape.obs_size)
        self._action = torch.zeros(runs, 1, shape.action_size, device=self.device)
        self._acting_noise = Noise(seeds, self.replay.clock)

        episodes = settings.eval_episodes + agent.stochastic
        self._evaluation_obs = _Inlet(self.device, runs, episodes, shape.obs_size)
        self._action_and_bonus = torch.zeros(runs, episodes, shape.action_size + 1, device=self.device)
        self._evaluation_clock = torch.zeros_like(self.replay.clock)
        self._evaluation_noise = Noise(seeds, self._evaluation_clock)
        self._sampled = (
            torch.arange(episodes, device=self.device)[:, None] >= settings.eval_episodes
        ).float()

    def act(self, obs: np.ndarray) -> np.ndarray:
        """Training actions, `[run, action]`. Fetching them is a step's only wait for the device."""
        self._obs.array[:, 0] = obs
        self._obs.send()
        self._queued = 0
        learning = self.replay.steps >= self.agent.settings.learning_starts
        self._run(("act", learning), self._explore if learning else self._act_at_random)
        return self._action.cpu().numpy()[:, 0]

    def store(self, began: np.ndarray | bool = False) -> None:
        """Adds `transitions` to the replay. `began` says for each run whether it is its episode's first."""
        if self.replay.n_step > 1:
            self._transitions.array[:, -1] = began
        self.replay.add(self._transitions.send())
        if self.agent.settings.normalize_obs:
            self._run("observe", self._observe)

    def update(self) -> None:
        """Makes the next update, on a batch from the replay."""
        choose = partial(self.agent.phase, self.updates + 1)
        phase = self._watch("phase", choose) if self._is_unwatched("phase") else choose()
        if type(self.agent).phase is not Agent.phase:  # It sees the update's number, so any call may differ.
            self._watched.discard("phase")
        self._run(phase, lambda: self._update(phase))
        self.updates += 1
        self._queued += 1
        if self._queued > MOST_QUEUED and self.device.type == "cuda":
            torch.cuda.current_stream().synchronize()
            self._queued = 0

    def evaluation_action(self, obs: np.ndarray, clock: int) -> tuple[np.ndarray, np.ndarray]:
        """Actions and entropy bonuses for `[run, episode, obs]`. `clock` picks the sampling noise."""
        self._evaluation_obs.array[:] = obs
        self._evaluation_obs.send()
        self._evaluation_clock.fill_(clock)
        self._run("evaluate", self._evaluate)
        result = self._action_and_bonus.cpu().numpy().copy()
        return result[..., :-1], result[..., -1]

    @torch.no_grad()
    def estimate(self, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The mean of the live critics, `[run, batch]`."""
        q = self.agent.q(self._normalizer(torch.tensor(obs, device=self.device)))
        return q(torch.tensor(action, device=self.device)).mean(1).cpu().numpy()

    def finite_runs(self) -> np.ndarray:
        """For each run, whether all of its state is finite."""
        state = self.agent.state_dict().values()
        finite = [each.reshape(len(each), -1).isfinite().all(1) for each in state]
        return torch.stack(finite).all(0).cpu().numpy()

    def state(self, run: int) -> dict[str, np.ndarray]:
        """A copy of one run's share of the agent's `state_dict()`."""
        return {name: tensor[run].cpu().numpy().copy() for name, tensor in self.agent.state_dict().items()}

    def restore(self, states: Sequence[dict[str, np.ndarray]], steps: int) -> None:
        """Loads each run's `state`, in place, so that recordings stay valid. It writes no replay rows."""
        stacked = {name: torch.from_numpy(np.stack([state[name] for state in states])) for name in states[0]}
        self.agent.load_state_dict(stacked)
        self.updates = int(self.agent.updates[0])
        self.replay.set_steps(steps)

    @contextmanager
    def arithmetic(self) -> Iterator[None]:
        """Keeps the caller's torch settings, and the machine's core count, out of the results."""
        if self._witness and self.record:
            self._watch("pause", lambda: None)  # The caller may have changed something in the meantime.
        matmul = torch.backends.cuda.matmul
        threads, precision = torch.get_num_threads(), matmul.fp32_precision
        torch.set_num_threads(1)
        matmul.fp32_precision = "tf32" if self.agent.settings.precision == "tf32" else "ieee"
        try:
            with torch.enable_grad():
                yield
        finally:
            torch.set_num_threads(threads)
            matmul.fp32_precision = precision

    def _run(self, key: Hashable, function: Function) -> None:
        if self.record is not None and key not in self._graphs:
            if self._is_unwatched(key):
                return self._watch(key, function)
            try:
                self._graphs[key] = self._capture(function, self.record)
            except Exception as error:  # Another torch could break the tape in any way.
                if self.must_record or is_out_of_memory(error):
                    raise
                function()  # If the fault is the function's own, this raises it, and no note blames the tape.
                self._stop_recording(f"with torch {torch.__version__}, {one_line(error)}")
                return
        self._graphs.get(key, function)()

    def _is_unwatched(self, key: Hashable) -> bool:
        return bool(self._witness and self.record) and not self.must_record and key not in self._watched

    def _watch(self, key: Hashable, function: Function) -> Any:
        assert self._witness
        self._watched.add(key)
        result = self._witness.watch(function)
        if self._witness.doubt and not self.must_record:
            self._stop_recording(f"a replay would skip your Python, and {self._witness.doubt}")
        return result

    def _capture(self, function: Function, record: Recorder) -> Function:
        state = self.agent.state_dict() | {
            "action": self._action,
            "evaluation action": self._action_and_bonus,
        }
        # The guard's own calls must leave no trace in a tensor that the user keeps outside the state either.
        known = {tensor.data_ptr() for tensor in state.values()}
        for key, tensor in self._witness.tensors.items() if self._witness else ():
            if tensor.data_ptr() not in known and 0 not in tensor.stride():
                state[f"tensor {key}"] = tensor.detach()
        before = _attributes(self.agent)
        replay = capture(function, state, record, exact=self.device.type == "cpu")
        # A replay would skip an assignment, which may not matter until long after the guard has passed.
        for (part, name), value in _attributes(self.agent).items():
            if (part, name) not in before or before[part, name] is not value:
                raise ReplayMismatch(f"the {part} assigns to `self.{name}`; change its state in place")
        return replay

    def _stop_recording(self, cause: str) -> None:
        self.record, self._graphs = None, {}
        self.notes.append(
            "Training ran as plain PyTorch, which is slower and gives the same numbers, because it could "
            f"not be recorded ({cause})."
        )
        _log.warning(self.notes[-1])

    def _update(self, phase: Phase) -> None:
        batch = self.replay.sample(self.agent.noise, self.agent.settings.batch_size)
        self.agent.update(batch.seen_through(self._normalizer), phase)

    def _observe(self) -> None:
        # Both ends count, so that an episode's first and last observations are among those seen.
        obs, *_, next_obs = self.replay.split(self._transitions.tensor)
        self._normalizer.add(torch.stack([obs, next_obs], dim=1))

    @torch.no_grad()
    def _act_at_random(self) -> None:
        self._action.copy_(
            self.agent.policy.to_bounds(self._acting_noise.uniform("act", *self._action.shape[1:]))
        )

    @torch.no_grad()
    def _explore(self) -> None:
        z = self._acting_noise.normal("act", *self._action.shape[1:])
        self._action.copy_(self.agent.explore(self._normalizer(self._obs.tensor), z))

    @torch.no_grad()
    def _evaluate(self) -> None:
        action, bonus = self._action_and_bonus[..., :-1], self._action_and_bonus[..., -1]
        z = torch.zeros_like(action)
        if self.agent.stochastic:
            z = self._evaluation_noise.normal("evaluate", 1, action.shape[-1]) * self._sampled
        chosen, earned = self.agent.evaluation_action(self._normalizer(self._evaluation_obs.tensor), z)
        action.copy_(chosen)
        bonus.copy_(earned)
