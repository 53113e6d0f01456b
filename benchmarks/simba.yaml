# Plain SAC with the settings of SimBa (Lee et al., 2024), for docs/validation.md. A step is two simulator steps.
env: [cartpole-swingup, walker-stand]
algorithm: sac
action_repeat: 2
updates_per_step: 2
policy_delay: 1
learning_starts: 5k
critic_lr: 3e-4
alpha_lr: 3e-4
eval_episodes: 10
eval_every: 12500
seeds: 4
steps: 25k
