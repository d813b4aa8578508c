"""Meshes and point clouds in millimeters: file I/O, sampling, transforms and distances."""
