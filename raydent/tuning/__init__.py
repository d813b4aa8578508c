"""Search for settings with Ray Tune: Optuna proposes them, and ASHA stops poor trials early."""
