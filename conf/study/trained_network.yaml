description: Learning curves of really trained networks, beside the theory of their tangent kernel
model: trained_network
grid:
  activation: [identity, relu]
  width: [10, 40, 160, 640]
  n_data: [20, 80]
  steps: {log: [1, 200, 14]}
  n_input: 40
  label_noise: 0.25
  learning_rate: 0.02
repeats: 20
seed: 0
timeout: 1min
