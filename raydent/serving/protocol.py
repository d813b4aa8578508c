"""The names that the endpoint and its client share."""

API_KEY_ENV_VAR = "RAYDENT_API_KEY"
VERSION_HEADER = "X-Model-Version"
CHANGE_HEADER = "X-Measured-Change"
