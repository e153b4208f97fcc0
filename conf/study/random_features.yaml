description: Double descent of random features over φ, ψ and γ, by activation
model: kernel_ridge
grid:
  psi: {log: [0.0625, 16, 65]}
  phi: {log: [0.0625, 16, 65]}
  gamma: [0, 1e-8, 1e-6, 1e-3, 0.1]
  activation: [abs, relu, tanh]
  kernel: second_layer
  teacher: tanh
  label_noise: 0.1
  n_data: [48, 128, 384, 1048576]
# The largest size is past the cost cap, so it has the theory alone. The others are simulated on one slice.
where: n_data > 1000 or (phi == 1 and psi % 0.25 == 0 and psi <= 8 and gamma >= 1e-3)
methods: [asymptotic, monte_carlo]
monte_carlo: {samples: 16, points: all, seed: 0}
