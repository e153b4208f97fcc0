description: A million exact posteriors fall onto one curve in λ_post = LP/N
model: deep_linear
grid:
  lambda_post: {log: [0.01, 100, 401]}   # the width follows
  depth: [30, 50, 100, 200, 300, 500, 1000, 2000, 3000]
  n_data: [30, 50, 100, 200, 300, 500, 1000, 2000, 3000]
  nu: {log: [0.25, 4, 33]}
  alpha0: 0.5
methods: [exact, asymptotic, monte_carlo]
monte_carlo: {samples: 2000, points: 48, seed: 0}
