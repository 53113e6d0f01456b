# Learning curves on a GPU, for docs/validation.md. `gpu.sh curves` trains them for as long as it is given.
env: hopper-stand
expectile: [0.5, 0.75]
seeds: 10
steps: 3M
