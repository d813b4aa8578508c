"""A trained model: its serialization, its translation pipeline, and file translation."""
