"""RLlib's Algorithm, Config, RLModule and Learner for TD3, SAC and TD7, which train through a Pack."""

import os

# RLlib imports dm_control, which looks for a display unless it is told not to.
os.environ.setdefault("MUJOCO_GL", "disable")
