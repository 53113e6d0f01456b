# A first sweep: about four minutes on two cores. The task is easy and the networks small so that
# learning shows soon; these are not the paper's settings.
env: cartpole-balance
algorithm: sac
expectile: [0.5, 0.75]
seeds: 5
steps: 30k
actor_lr: 1e-3
learning_starts: 1000
hidden_size: 64
batch_size: 128
eval_every: 2000
eval_episodes: 1
checkpoint_seconds: 15
# Networks this small leave a core mostly idle, so each trial trains five runs at once.
resources: {runs_per_trial: 5}
