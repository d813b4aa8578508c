"""The training loop, the recipe's stages and their checkpoints. Independent of Ray and MLflow."""
