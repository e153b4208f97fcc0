description: Both peaks of the widening network, in theory and in simulation
model: kernel_ridge
grid:
  # At n_input = 100 these are 1 to 2500 hidden units, and 6 of them hold n_data = 606 parameters.
  psi: [100, 50, 25, 20, 16.67, 14.3, 12.5, 10, 5, 2.5, 1.25, 0.625, 0.3125, 0.25, 0.2, 0.165, 0.14, 0.11, 0.07, 0.04]
  n_input: [25, 50, 100]
  phi: [0.165, 0.4, 0.5, 0.625, 0.8, 1, 1.25]
  kernel: ntk
  activation: relu
  readout_std: 0.1
  teacher: identity
  label_noise: 0.25
  gamma: 1e-6
# With fewer samples the second peak moves. Those matrices are small, and together test the limit to under 2%.
where: >-
  (phi == 0.165 and (n_input == 100 or (n_input == 50 and psi <= 1.25)))
  or (phi > 0.165 and n_input != 50 and 0.12 < psi <= 1.25)
outputs: [test_error]
methods: [asymptotic, monte_carlo]
monte_carlo: {samples: 15, points: all, seed: 0, max_seconds: 10}
