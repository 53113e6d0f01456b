"""The observations and rewards of dm_control's common domains, for many simulations at once.

Each function takes the simulations' `Fields` and dm_control's own task, whose constants it reads. Every array
has the simulations first. The order of the arithmetic is dm_control's, so that it rounds alike.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from dm_control import suite
from dm_control.utils.rewards import tolerance

from viac_ray.envs.batched.fields import Fields

Result = tuple[dict[str, np.ndarray], np.ndarray]  # The observation's parts, and the reward.
X, Z = 0, 2
XX, XZ, ZX, ZZ = 0, 2, 6, 8  # These are places in a flat rotation matrix.
PLANE = slice(X, None, Z)  # The x and z of a position.


def acrobot(data: Fields, task: Any) -> Result:
    arms = data("xmat", "upper_arm", "lower_arm")
    obs = {"orientations": np.hstack([arms[..., XZ], arms[..., ZZ]]), "velocity": data("qvel")}
    distance = _length(data("site_xpos", "target") - data("site_xpos", "tip"))
    return obs, tolerance(distance, (0, data.size("site", "target")[0]), margin=0 if task._sparse else 1)


def ball_in_cup(data: Fields, task: Any) -> Result:
    offset = abs(data("site_xpos", "target") - data("xpos", "ball"))[:, PLANE]
    room = data.size("site", "target")[PLANE] - data.size("geom", "ball")[0]
    return {"position": data("qpos"), "velocity": data("qvel")}, (offset < room).all(axis=1)


def cartpole(data: Fields, task: Any) -> Result:
    cart, poles, velocity = data("qpos")[:, 0], data("xmat")[:, 2:], data("qvel")
    obs = {"position": np.column_stack([cart, _flat(poles[..., [ZZ, XZ]])]), "velocity": velocity}
    if task._sparse:
        upright = tolerance(poles[..., ZZ], task._ANGLE_COSINE_RANGE).prod(axis=1)
        return obs, tolerance(cart, task._CART_RANGE) * upright
    upright, centred = ((poles[..., ZZ] + 1) / 2).mean(axis=1), (1 + tolerance(cart, margin=2)) / 2
    slow = (1 + tolerance(velocity[:, 1:], margin=5).min(axis=1)) / 2
    return obs, upright * _gentleness(data) * slow * centred


def cheetah(data: Fields, task: Any) -> Result:
    obs, goal = {"position": data("qpos")[:, 1:], "velocity": data("qvel")}, suite.cheetah._RUN_SPEED
    return obs, _at_least(data("sensordata", "torso_subtreelinvel")[:, X], goal, goal, 0)


def finger(data: Fields, task: Any) -> Result:
    hinge = data("sensordata", "spinner")[:, PLANE]
    tip = data("sensordata", "tip")[:, PLANE] - hinge
    obs = {
        "position": np.hstack([data("sensordata", "proximal", "distal"), tip]),
        "velocity": data("sensordata", "proximal_velocity", "distal_velocity", "hinge_velocity"),
        "touch": np.log1p(data("sensordata", "touchtop", "touchbottom")),
    }
    if isinstance(task, suite.finger.Spin):
        return obs, obs["velocity"][:, -1] <= -suite.finger._SPIN_VELOCITY
    target = data("sensordata", "target")[:, PLANE] - hinge
    distance = _length(target - tip) - data.size("site", "target")[0]
    return obs | {"target_position": target, "dist_to_target": distance}, distance <= 0


def fish(data: Fields, task: Any) -> Result:
    upright = data("xmat", "torso")[:, ZZ]
    obs = {"joint_angles": data("qpos", *suite.fish._JOINTS), "upright": upright, "velocity": data("qvel")}
    if isinstance(task, suite.fish.Upright):
        return obs, tolerance(upright, (1, 1), margin=1)
    target = _seen_from(data("geom_xmat", "mouth"), data("geom_xpos", "target") - data("geom_xpos", "mouth"))
    radii = data.size("geom", "mouth")[0] + data.size("geom", "target")[0]
    near = tolerance(_length(target), (0, radii), margin=2 * radii)
    return obs | {"target": target}, (7 * near + 0.5 * (upright + 1)) / 8


def hopper(data: Fields, task: Any) -> Result:
    touch = np.log1p(data("sensordata", "touch_toe", "touch_heel"))
    obs = {"position": data("qpos")[:, 1:], "velocity": data("qvel"), "touch": touch}
    height = data("xipos", "torso")[:, Z] - data("xipos", "foot")[:, Z]
    standing, goal = tolerance(height, (suite.hopper._STAND_HEIGHT, 2)), suite.hopper._HOP_SPEED
    if not task._hopping:
        return obs, standing * _gentleness(data)
    return obs, standing * _at_least(data("sensordata", "torso_subtreelinvel")[:, X], goal, goal / 2, 0.5)


def humanoid(data: Fields, task: Any) -> Result:
    torso, height = data("xmat", "torso"), data("xpos", "head")[:, Z]
    limbs = (
        data("xpos", "left_hand", "left_foot", "right_hand", "right_foot") - data("xpos", "torso")[:, None]
    )
    obs = {
        "position": data("qpos"),  # Only `run_pure_state` observes this, with `velocity`.
        "joint_angles": data("qpos")[:, 7:],
        "head_height": height,
        "extremities": _flat(_seen_from(torso[:, None], limbs)),
        "torso_vertical": torso[:, ZX:],
        "com_velocity": data("sensordata", "torso_subtreelinvel"),
        "velocity": data("qvel"),
    }
    tall, goal, drift = suite.humanoid._STAND_HEIGHT, task._move_speed, obs["com_velocity"][:, :Z]
    standing = tolerance(height, (tall, np.inf), margin=tall / 4) * _at_least(torso[:, ZZ], 0.9, 1.9, 0)
    if not goal:
        return obs, _gentleness(data) * standing * tolerance(drift, margin=2).mean(axis=1)
    return obs, _gentleness(data) * standing * ((5 * _at_least(_length(drift), goal, goal, 0) + 1) / 6)


def pendulum(data: Fields, task: Any) -> Result:
    pole = data("xmat", "pole")
    obs = {"orientation": pole[:, [ZZ, XZ]], "velocity": data("qvel")}
    return obs, tolerance(pole[:, ZZ], (suite.pendulum._COSINE_BOUND, 1))


def quadruped(data: Fields, task: Any) -> Result:
    velocity, upright = data("sensordata", "velocimeter"), data("xmat", "torso")[:, ZZ]
    forces = [f"{kind}_toe_{toe}" for kind in ("force", "torque") for toe in _TOES]
    obs = {
        "egocentric_state": np.hstack([data("qpos")[:, 7:], data("qvel")[:, 6:], data("act")]),
        "torso_velocity": velocity,
        "torso_upright": upright,
        "imu": data("sensordata", "imu_accel", "imu_gyro"),
        "force_torque": np.arcsinh(data("sensordata", *forces)),
    }
    goal = task._desired_speed
    return obs, _at_least(upright, 1, 2, 0) * _at_least(velocity[:, X], goal, goal, 0.5)


def reacher(data: Fields, task: Any) -> Result:
    offset = (data("geom_xpos", "target") - data("geom_xpos", "finger"))[:, :Z]
    obs = {"position": data("qpos"), "to_target": offset, "velocity": data("qvel")}
    radii = data.size("geom", "target")[0] + data.size("geom", "finger")[0]
    return obs, tolerance(_length(offset), (0, radii))


def walker(data: Fields, task: Any) -> Result:
    height, tall, goal = data("xpos", "torso")[:, Z], suite.walker._STAND_HEIGHT, task._move_speed
    obs = {"orientations": _flat(data("xmat")[:, 1:, [XX, XZ]]), "height": height, "velocity": data("qvel")}
    upright = (1 + data("xmat", "torso")[:, ZZ]) / 2
    standing = (3 * tolerance(height, (tall, np.inf), margin=tall / 2) + upright) / 4
    if not goal:
        return obs, standing
    moving = _at_least(data("sensordata", "torso_subtreelinvel")[:, X], goal, goal / 2, 0.5)
    return obs, standing * (5 * moving + 1) / 6


_TOES = ("front_left", "front_right", "back_right", "back_left")
_DOMAINS = acrobot, ball_in_cup, cartpole, cheetah, finger, fish, hopper, humanoid, pendulum, reacher, walker
# By the task's name.
MEASURES: dict[str, Callable[[Fields, Any], Result]] = {
    f"{domain.__name__}-{task}": domain
    for domain in _DOMAINS
    for task in suite.TASKS_BY_DOMAIN[domain.__name__]
} | {"quadruped-walk": quadruped, "quadruped-run": quadruped}
# By domain, this field of the model holds a target that moves at each reset.
TARGETS: dict[Callable, str] = {finger: "site_pos", fish: "geom_pos", reacher: "geom_pos"}


def _at_least(value: np.ndarray, goal: float, margin: float, at_margin: float) -> np.ndarray:
    """1 from the goal up, falling in a straight line to `at_margin` at `margin` below it, and on to 0."""
    return np.maximum(1 - np.maximum(goal - value, 0) / margin * (1 - at_margin), 0)


def _gentleness(data: Fields) -> np.ndarray:
    """1 for no control, and 0.8 for full control."""
    return (4 + np.maximum(1 - data("ctrl") ** 2, 0).mean(axis=1)) / 5


def _seen_from(frame: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (vectors[..., None, :] @ frame.reshape(*frame.shape[:-1], 3, 3))[..., 0, :]


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.vecdot(vectors, vectors))


def _flat(array: np.ndarray) -> np.ndarray:
    return array.reshape(len(array), -1)
