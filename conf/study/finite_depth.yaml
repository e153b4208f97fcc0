description: The limit at fixed depth and its 1/N coefficient, with equal widths and with a bottleneck
model: deep_linear
grid:
  layers: [   # width x count: four equal layers, then three and a bottleneck of an eighth
    64x4, 128x4, 256x4, 512x4, 1024x4, 2048x4, 4096x4, 8192x4, 16384x4, 32768x4, 65536x4,
    64x3+8x1, 128x3+16x1, 256x3+32x1, 512x3+64x1, 1024x3+128x1, 2048x3+256x1, 4096x3+512x1,
    8192x3+1024x1, 16384x3+2048x1, 32768x3+4096x1, 65536x3+8192x1]
  n_data: [
    32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768,
    32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768]
  nu: [0.5, 2, 8]
  sigma2: [0.8, 1]
  alpha0: 0.5
zip: {size: [layers, n_data]}
methods: [exact, asymptotic, monte_carlo]
monte_carlo: {samples: 4000, points: 32, seed: 0}
