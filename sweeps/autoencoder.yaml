# The autoencoder alone, judged by how far its reconstructions are from validation teeth.
trials: 20
space:
  grid.width: [16, 32, 48, 64]
  grid.depth: [1, 2, 3, 4]
  grid.training.learning_rate: {low: 0.001, high: 0.02, log: true}
