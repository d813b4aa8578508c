# Shortens the `quick` preset, so that scans_to_champion.py ends in minutes. Too short for real use.
grid:
  training: {steps: 300, validate_every: 100}
unet:
  training: {steps: 400, validate_every: 100}
