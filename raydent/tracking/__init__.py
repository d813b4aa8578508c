"""The MLflow client and its runs."""
