"""The names of the metrics in a run's rows. They are stored, so a name never changes.

docs/algorithms.md says what each one means.
"""

EVAL, BIAS, TRAIN, PERF = "eval/", "bias/", "train/", "perf/"

RETURN_MEAN = EVAL + "return_mean"
RETURN_STD = EVAL + "return_std"
EVAL_PHYSICS_ERRORS = EVAL + "physics_errors"
BIAS_MEAN = BIAS + "mean"
STEPS_PER_SECOND = PERF + "steps_per_second"

FINAL_EVALUATIONS = 5  # A run's final return is the mean of this many evaluations.

# The training loop logs these.
GRADIENT_STEPS = TRAIN + "gradient_steps"
EPISODE_RETURN = TRAIN + "episode_return"
PHYSICS_ERRORS = TRAIN + "physics_errors"
RESTARTS = TRAIN + "restarts"
LOGGED_BY_THE_LOOP = (GRADIENT_STEPS, EPISODE_RETURN, PHYSICS_ERRORS, RESTARTS)

# Agents and operators declare their own metrics in `logs`, without TRAIN. The report also reads this one.
TARGET_GAP = TRAIN + "target_gap"
