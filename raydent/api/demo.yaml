# Shortens the `quick` preset, so that the whole demo takes under five minutes on two cores.
grid:
  training: {steps: 600}
unet:
  training: {steps: 700, validate_every: 175}
