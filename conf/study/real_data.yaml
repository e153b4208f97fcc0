description: Evidence, held-out error and calibration on scikit-learn's diabetes data (Efron et al., 2004)
model: deep_linear_data
grid:
  data: "sklearn:diabetes"     # 442 patients, 10 features; needs the `data` extra
  target: target
  centre: true
  scale: true
  n_data: [4, 7, 10, 11, 13, 20, 50, 150, 340]
  n_holdout: 100
  depth: [0, 1, 2, 4, 8, 16, 32]
  width: 32
  sigma2: [0.25, 0.35, 0.5, 0.7, 0.85, 1, 1.2, 1.4, 2]
  noise_variance: [1, 1000, 2000, 3000, 4500, 7000]
methods: [exact, ridge, monte_carlo]
monte_carlo: {samples: 1500, points: 20, seed: 0, max_seconds: 0.3}
