"""The paper's experiment, its baselines, and metrics against ground truth."""
