# The age bridge. All trials share one autoencoder, which is trained first.
trials: 20
settings: {translator: age}
space:
  age.differing_axes: {low: 1, high: 32, log: true}
  age.active_axes: {low: 4, high: 48, log: true}
  age.width: [32, 64, 128, 256]
  age.depth: [1, 2, 3]
  age.training.learning_rate: {low: 0.0002, high: 0.01, log: true}
  age.training.weight_decay: {low: 0.001, high: 1, log: true}
