# The autoencoder alone, judged by how far its reconstructions are from validation teeth.
trials: 20
space:
  vfnet.code_size: [64, 128, 192, 256]
  vfnet.width: [32, 64, 128, 256]
  vfnet.training.learning_rate: {low: 0.0003, high: 0.02, log: true}
  vfnet.training.weight_decay: {low: 0.001, high: 0.3, log: true}
