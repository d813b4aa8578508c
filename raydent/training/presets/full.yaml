# For a GPU and thousands of teeth.
grid:
  width: 48
  training:
    {steps: 8000, batch: 64, learning_rate: 0.004, validate_every: 250, patience: 8, bf16: true}
unet:
  training:
    {steps: 20000, batch: 128, learning_rate: 0.002, ema: 0.998, validate_every: 500, patience: 8,
     bf16: true}
vfnet:
  code_size: 256
  width: 256
  points: 1024
  training:
    {steps: 8000, batch: 128, learning_rate: 0.002, validate_every: 250, patience: 8, bf16: true}
ddib: &ddib
  width: 256
  depth: 3
  training: {steps: 5000, batch: 1024, learning_rate: 0.001, ema: 0.995, validate_every: 100}
age: *ddib
logan:
  thinning: 1
  points: 2048
  loss_points: 2048
  training: {steps: 8000, batch: 128, validate_every: 250, bf16: true}
cyclegan:
  training: {steps: 5000, batch: 1024}
plain_ddib:
  width: 512
  depth: 2
  training: {steps: 5000, batch: 1024, ema: 0.995}
classifier:
  thinning: 1
  training: {steps: 5000, batch: 64, learning_rate: 0.001, validate_every: 250, bf16: true}
