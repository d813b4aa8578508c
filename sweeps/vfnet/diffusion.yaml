# The diffusion bridge. All trials share one autoencoder, which is trained first.
trials: 20
settings: {translator: ddib}
space:
  ddib.differing_axes: {low: 1, high: 32, log: true}
  ddib.active_axes: {low: 4, high: 48, log: true}
  ddib.width: [32, 64, 128, 256]
  ddib.depth: [1, 2, 3]
  ddib.training.learning_rate: {low: 0.0002, high: 0.01, log: true}
  ddib.training.weight_decay: {low: 0.001, high: 1, log: true}
