description: The 1/N law at fixed λ_prior, its higher orders, and where the limits fail
model: deep_linear
grid:
  width: [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072]   # no ratio is rounded
  lambda_prior: [0.5, 1]
  alpha: [0.5, 1]
  nu: [0.5, 2, 5]
  alpha0: 0.5
outputs: [log_evidence, log_density, variance_ratio, excess_kurtosis,
          log_density_limit_error, variance_ratio_limit_error, variance_ratio_first_order_error]
methods: [exact, asymptotic, monte_carlo]
monte_carlo: {samples: 2000, points: 24, seed: 0, max_seconds: 0.2}
