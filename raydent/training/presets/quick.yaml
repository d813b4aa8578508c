# A few minutes on a laptop.
grid:
  width: 32
  depth: 2
  training: {steps: 1400, batch: 8, learning_rate: 0.008, validate_every: 200, patience: 3}
unet:
  width: 32
  solver_steps: 8
  training:
    {steps: 3000, batch: 16, learning_rate: 0.006, optimiser: muon, ema: 0.99, validate_every: 250,
     patience: 3}
vfnet:
  code_size: 192
  width: 64
  points: 256
  training: {steps: 1500, batch: 32, learning_rate: 0.004, weight_decay: 0.01, patience: 5}
ddib: &ddib
  width: 64
  depth: 2
  solver_steps: 5
  training:
    {steps: 1500, batch: 256, learning_rate: 0.002, weight_decay: 0.1, ema: 0.99,
     validate_every: 50, patience: 6}
age: *ddib
logan:
  thinning: 4
  points: 1024
  loss_points: 256
  loss_tolerance: 0.1
  training: {steps: 1500, batch: 32, learning_rate: 0.0005}
cyclegan:
  training: {steps: 1500, batch: 128, learning_rate: 0.002, momentum: 0.5, decay: halving}
plain_ddib:
  design: paper
  width: 256
  depth: 1
  solver_steps: 1000
  training: {steps: 1500, batch: 256, learning_rate: 0.001, ema: 0.99}
classifier:
  thinning: 4
  points: 1024
  training: {steps: 600, batch: 16, learning_rate: 0.002, validate_every: 50}
