"""The HTTP endpoint: an ingress for mesh processing, and one deployment per network."""
