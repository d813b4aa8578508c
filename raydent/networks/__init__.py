"""The networks, each with its settings, initialization and objective, and the ODE solvers."""
