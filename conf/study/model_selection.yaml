description: The prior variance, depth and λ_prior that the evidence prefers, and the penalty on shallow networks
model: deep_linear
grid:
  sigma2: {linear: [0.6, 1.8, 49]}
  depth: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 18, 20,
    32, 45, 64, 90, 128, 180, 256, 360, 512, 720, 1024, 1440, 2048, 2900, 4096, 5800, 8192, 11600, 16384, 23000, 32768]
  width: [256, 512, 1024, 2048, 4096, 8192, 16384]
  nu: [0.25, 0.35, 0.5, 0.7, 1.4, 2, 2.8, 4]
  alpha: 1
  alpha0: 0.5
where: depth <= 20 or sigma2 == 1   # very deep networks need σ² = 1
methods: [exact, asymptotic, monte_carlo]
monte_carlo: {samples: 2000, points: 32, seed: 0, max_seconds: 0.2}
