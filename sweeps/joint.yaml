# The autoencoder and the diffusion bridge together. Every trial trains both.
trials: 32
settings: {translator: ddib}
space:
  grid.width: [16, 32, 48]
  grid.noise_mm: {low: 0, high: 0.05}
  grid.training.learning_rate: {low: 0.001, high: 0.02, log: true}
  unet.width: [16, 24, 32, 48]
  unet.augmentation: {low: 0, high: 1}
  unet.training.learning_rate: {low: 0.001, high: 0.03, log: true}  # Muon: 0.006 under `quick`.
