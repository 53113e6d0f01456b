# Does value improvement still help a SAC with the parts that later work on dm_control uses?
# The paper's tasks (Oren et al., 2025, Table 1), with and without its expectile of 0.75.
# Ours: LayerNorm, normalised observations, action repeat 2, and ten seeds of 1M simulator steps.
env: [acrobot-swingup, cheetah-run, fish-swim, hopper-hop, hopper-stand, humanoid-run, humanoid-stand,
      humanoid-walk, quadruped-run, quadruped-walk, walker-run, walker-walk]
algorithm: sac
layer_norm: true
normalize_obs: true
action_repeat: 2
seeds: 10
steps: 500k
variants:
  - {operator: none}
  - {operator: expectile, expectile: 0.75}
