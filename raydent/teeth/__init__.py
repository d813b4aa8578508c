"""Dental geometry: FDI numbers, registration, cropping, validation, displacement, simulation."""
