description: Training and test error against time under gradient descent, and the best stopping time
model: kernel_descent
grid:
  steps: {log: [1, 1e7, 57]}
  gamma: [0, 0.05]
  # Random features below, on and above their interpolation threshold, psi = phi.
  psi: [0.25, 0.5, 1]
  phi: 0.5
  kernel: second_layer
  activation: tanh
  teacher: identity
  label_noise: 0.5
  learning_rate: 0.1
  n_data: [40, 100, 300, 1000000]
# The largest size is past the cost cap, so it has the theory alone. The others are simulated at some times.
where: n_data == 1000000 or 10000000 % steps == 0
methods: [asymptotic, monte_carlo]
monte_carlo: {samples: 12, points: all, seed: 0}
