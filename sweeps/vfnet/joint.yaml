# The autoencoder and the diffusion bridge together. Every trial trains both.
trials: 32
settings: {translator: ddib}
space:
  vfnet.code_size: [64, 128, 192, 256]
  vfnet.width: [32, 64, 128, 256]
  vfnet.training.learning_rate: {low: 0.0003, high: 0.02, log: true}
  ddib.differing_axes: {low: 1, high: 32, log: true}
  ddib.active_axes: {low: 4, high: 48, log: true}
  ddib.training.learning_rate: {low: 0.0002, high: 0.01, log: true}
