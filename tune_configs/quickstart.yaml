# A first sweep: about five minutes on two cores. The task is easy and the networks small so that
# learning shows soon; these are not the paper's settings.
env: cartpole-balance
algorithm: sac
expectile: [0.5, 0.75]
seeds: 2
steps: 20k
learning_starts: 1000
hidden_size: 64
batch_size: 128
eval_every: 2000
eval_episodes: 2
checkpoint_seconds: 15
