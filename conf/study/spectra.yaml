description: Limiting eigenvalue densities of six kernels, over histograms from real matrices
model: kernel_spectrum
grid:
  # The linear kernel ignores activation and psi, and the first layer's limit does not depend on psi.
  kernel: [linear, linear, second_layer, second_layer, first_layer, ntk]
  activation: [identity, identity, tanh, relu, relu, erf]
  phi: [0.5, 2, 0.5, 0.5, 2, 0.5]
  psi: [1, 1, 0.25, 1, 1, 0.5]
  readout_std: 0.5
  n_data: [100, 200, 400, 800]
  eigenvalue: {log: [0.001, 10, 321]}
zip: {network: [kernel, activation, phi, psi]}
methods: [asymptotic, monte_carlo]
monte_carlo: {samples: 12, points: all, seed: 0, max_seconds: 10}
# All eigenvalues of a network see the same matrices, so they are best computed together.
chunk_size: 321
