description: The over-parameterised network under its tangent kernel, with and without centring
model: kernel_ridge
grid:
  psi: {log: [0.015625, 4, 65]}
  centred: [false, true]
  readout_std: [0.5, 1, 2]
  kernel: ntk
  activation: relu
  phi: [0.25, 1]
  teacher: identity
  label_noise: 0.01
  gamma: 0
  n_input: [32, 64, 128, 1048576]
# The largest size is past the cost cap, so it has the theory alone. The others are simulated at some widths.
# At phi = 1 matrices are small, and so many settings together test the limit to under 2%.
where: >-
  n_input > 1000
  or (phi == 0.25 and readout_std == 2 and psi % 0.0625 == 0 and psi <= 1)
  or (phi == 1 and centred and n_input != 64 and 0.3 < psi <= 1)
outputs: [test_error]  # the training error is 0
methods: [asymptotic, monte_carlo]
monte_carlo: {samples: 16, points: all, seed: 0, max_seconds: 10}
