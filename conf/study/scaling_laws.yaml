description: Data, width and compute-optimal exponents of random features on a power-law spectrum
model: power_law
grid:
  # The last of each stands for no limit.
  n_data: [8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072, 262144, 1e15]
  width: [8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072, 262144, 1e15]
  capacity: [1.5, 2]
  source: [0.25, 0.75, 1.5]
  n_modes: [512, 1e15]
# The theory alone has the laws. Real matrices check it on the short spectrum.
where: n_modes > 512 or (capacity == 1.5 and n_data <= 256 and (width == 32 or width == 128))
methods: [asymptotic, monte_carlo]
monte_carlo: {samples: 24, points: all, seed: 0}
laws:
  data:
    fit: test_error_limit ~ A / n_data**alpha
    where: n_modes > 512 and width == 1e15 and 512 <= n_data <= 16384
    by: [capacity, source]
    objective: log_squares
    expect: {alpha: "2 * capacity * min(source, 1)"}
    tolerance: 0.02
  width:
    fit: test_error_limit ~ B / width**beta
    where: n_modes > 512 and n_data == 1e15 and 4096 <= width < 1e15
    by: [capacity, source]
    objective: log_squares
    expect: {beta: "2 * capacity * min(source, 0.5)"}
    tolerance: 0.02
  # The best networks are wider than their data. Nothing in the form says how the split grows.
  split:
    fit: test_error_limit ~ A / n_data**alpha + B * n_data**gamma / max(width - n_data, 0)
    where: n_modes > 512 and source <= 0.5 and 512 <= n_data < width < 1e15
    by: [capacity, source]
    objective: log_squares
    optimal: width * n_data
    expect: {width: 0.5, n_data: 0.5}
    tolerance: 0.01
  # The best split is therefore one ratio at every budget, and the error falls alike along any ratio.
  compute:
    fit: test_error_limit ~ K / (width * n_data)**chi
    where: n_modes > 512 and source <= 0.5 and n_data >= 512 and width == 4 * n_data
    by: [capacity, source]
    objective: log_squares
    expect: {chi: capacity * source}
    tolerance: 0.01
