"""A trained policy as an ONNX file, which plays without viac-ray or torch."""

import json
import logging
import os
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from viac_ray.agents.networks.normalizer import Normalizer
from viac_ray.agents.networks.policies import Policy
from viac_ray.errors import UserError

TOLERANCE = 1e-5  # This is relative to the largest action, if that is above 1.


class _OneRun(nn.Module):
    """A policy without its run axis, from `[batch, obs]` to `[batch, action]`."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: Tensor) -> Tensor:
        return self.policy.act(observation[None])[0]


def write_onnx(policy: Policy, file: Path, about: dict[str, object]) -> None:
    """Writes the file only once ONNX Runtime has played it as torch does. `about` becomes its metadata."""
    if file.suffix != ".onnx":
        raise UserError(f"--onnx is {file}. Name a file that ends in .onnx.")
    if not all(map(find_spec, ("onnx", "onnxscript", "onnxruntime"))):
        raise UserError("--onnx needs an extra: pip install 'viac-ray[onnx]'")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # ONNX Runtime would otherwise report to its maker.
    import onnx

    network = _OneRun(policy)
    model = _exported(network)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    data = model.SerializeToString()
    _check(data, network)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        raise UserError(f"Cannot write --onnx {file}: {error.strerror}.") from None


@torch.no_grad()
def _exported(network: _OneRun) -> Any:
    # The exporter warns of torchvision's absence and of its own deprecations, which no user can act on.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network.eval(),
            (torch.zeros(2, network.policy.shape.obs_size),),
            input_names=["observation"],
            output_names=["action"],
            dynamic_shapes=({0: "batch"},),
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # These hold tracebacks, with the paths of this machine.
    return program.model_proto


@torch.no_grad()
def _check(data: bytes, network: _OneRun) -> None:
    import onnxruntime

    session, shape = (
        onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]),
        network.policy.shape,
    )
    limit = TOLERANCE * max(1, *map(abs, shape.low + shape.high))
    for batch in (1, 100):
        obs = np.random.default_rng(0).standard_normal((batch, shape.obs_size), np.float32)
        if isinstance(normalizer := network.policy.normalizer, Normalizer):  # Rounding grows with the inputs.
            obs = obs / normalizer.scale[0].numpy() + normalizer.centre[0].numpy()
        error = abs(session.run(None, {"observation": obs})[0] - network(torch.from_numpy(obs)).numpy()).max()
        if not error <= limit:
            raise UserError(
                f"ONNX Runtime's actions differ from this policy's by {error:.2g}, so nothing was written. "
                "Has the run diverged?"
            )
