description: The test error as one function of λ_post, for good and badly scaled priors, and its 1/N approach
model: deep_linear_teacher
grid:
  lambda_post: {log: [0.03125, 32, 11]}
  depth: [32, 1024]
  n_data: [32, 64, 128, 256, 512, 1024]
  alpha0: 0.5
  label_noise: [0, 1.5, 7.5]  # ν = 1, 4 and 16: the prior below is too large, right, and too small
derive:
  sigma2: 4 ** (1 / (depth + 1))  # the same prior scale at every depth
methods: [exact, asymptotic, monte_carlo]
monte_carlo: {samples: 20000, points: all, seed: 0}
