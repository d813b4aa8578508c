"""Closed-form fits on arrays."""
