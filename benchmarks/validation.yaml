# The learning curves of docs/validation.md.
env: cartpole-swingup
algorithm: [td3, sac]
expectile: 0.75
seeds: [1, 2, 3]
steps: 40k
