description: The log-normal norm and the singular values of the product, from real weight matrices
model: deep_linear_prior
grid:
  depth: [1, 2, 4, 8, 16, 32, 64]
  width: [8, 16, 32]
  quantile: {linear: [0.05, 0.95, 7]}
derive:
  n_input: width
where: depth <= 2 * width
methods: [exact, asymptotic, monte_carlo]
monte_carlo: {samples: 600, points: all, seed: 0}
