# The age bridge. All trials share one autoencoder, which is trained first.
trials: 20
settings: {translator: age}
space:
  unet.width: [16, 24, 32, 48]
  unet.augmentation: {low: 0, high: 1}
  unet.training.learning_rate: {low: 0.001, high: 0.03, log: true}  # Muon: 0.006 under `quick`.
  unet.training.weight_decay: [0, 0.01, 0.1]
