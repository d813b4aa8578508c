"""Convert a directory of scans and a manifest to a stored dataset."""
