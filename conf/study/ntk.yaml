description: The over-parameterised network under its tangent kernel, with and without centring
model: kernel_ridge
grid:
  psi: {log: [0.015625, 2, 57]}
  centred: [false, true]
  kernel: ntk
  activation: relu
  readout_std: 1
  phi: 0.25
  teacher: identity
  label_noise: 0.01
  gamma: 0
  n_input: [32, 64, 128, 1048576]
# The largest size is past the cost cap, so it has the theory alone. The others are simulated at some widths.
where: n_input > 1000 or psi % 0.0625 == 0
methods: [asymptotic, monte_carlo]
monte_carlo: {samples: 16, points: all, seed: 0, max_seconds: 10}
