"""The auction's constants, shared by the CPU and GPU kernels.

Lengths are in the unit that puts a pair of clouds within [-1, 1].
"""

INITIAL_EPSILON = 0.04  # or the first lower bound, if that is larger
EPSILON_SCALING_FACTOR = 3.0  # divides epsilon, the minimum bid increment, after each round
MIN_EPSILON = 2e-6  # a smaller epsilon could vanish when it is added to a float32 price
EPSILON_PER_DUALITY_GAP = 3.0  # a round leaves a duality gap of about epsilon / 4
FLOAT32_RELATIVE_ERROR = 4e-7  # bounds float32's error, relative to the largest terms of a sum
MAX_BIDS_PER_POINT = 2000  # teeth need about 25; above this, the network simplex is used
