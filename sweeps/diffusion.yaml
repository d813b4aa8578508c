# The diffusion bridge. All trials share one autoencoder, which is trained first.
trials: 20
settings: {translator: ddib}
space:
  unet.width: [16, 24, 32, 48]
  unet.augmentation: {low: 0, high: 1}
  unet.training.learning_rate: {low: 0.0005, high: 0.01, log: true}
  unet.training.ema: [0.98, 0.99, 0.995]
