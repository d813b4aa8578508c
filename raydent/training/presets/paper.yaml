# The published recipes. Epochs are turned into steps at the paper's 9,989 training teeth.
autoencoder: vfnet
vfnet:
  design: paper
  code_size: 512
  width: 512
  points: 2048
  training:
    {steps: 2340000, batch: 64, learning_rate: 0.001, optimiser: adamax, weight_decay: 0,
     decay: plateau, validate_every: 156, patience: 0}
ddib: &ddib
  design: paper
  width: 512
  depth: 2
  solver_steps: 1000
  training:
    {steps: 100000, batch: 512, learning_rate: 0.0001, weight_decay: 0, decay: none, ema: 0.9999,
     validate_every: 500, patience: 0}
plain_ddib: *ddib
logan:
  thinning: 1
  points: 2048
  loss_points: 2048
  loss_tolerance: 0.01
  training: {steps: 125000, decay: none, validate_every: 312}
cyclegan:
  training: {steps: 23400}
classifier:
  thinning: 1
  training: {steps: 157000, learning_rate: 0.001, decay: halving, validate_every: 624}
