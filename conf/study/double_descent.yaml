description: The test error on both sides of α0 = 1, over drawn data sets, in the limit and as printed
model: deep_linear_teacher
grid:
  alpha0: {linear: [0.1, 2.5, 49]}
  n_input: [20, 400]
  label_noise: [0, 0.25]
  depth: 1000
  width: 1000
methods: [exact, asymptotic, monte_carlo, data_matrices]
monte_carlo: {samples: 4000, points: all, seed: 0, max_seconds: 0.5}  # real matrices at the small size only
