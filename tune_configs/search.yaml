# The expectile study of Oren et al. (2025) as a search: each task's best expectile, confirmed on fresh seeds.
# The paper's: the tasks, 3M steps, every default, and the expectiles of `figure2`, whose runs it shares.
# Ours: the race on 3 seeds, the confirmation, and plain TD3 in place of the expectile 0.5, which equals it.
env: [acrobot-swingup, cheetah-run, fish-swim, hopper-hop, hopper-stand, humanoid-run, humanoid-stand,
      humanoid-walk, quadruped-run, quadruped-walk, walker-run, walker-walk]
algorithm: td3
expectile: [0.53, 0.55, 0.59, 0.6, 0.7, 0.75, 0.8, 0.9]
variants: [{operator: none}, {}]
seeds: 3
steps: 3M
search: {}
