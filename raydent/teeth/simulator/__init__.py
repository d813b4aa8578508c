"""Procedural teeth that wear with age: the upper right first molar, incisors and canines.

Teeth are built with +y buccal and +z occlusal, and their cusp tips or edge near z = 6 mm. On an
upper right tooth, +x is mesial.
"""

from raydent.teeth.simulator.factory import create_simulated_tooth
from raydent.teeth.simulator.molar import SimulatedMolar
from raydent.teeth.simulator.restoration import Restoration
from raydent.teeth.simulator.tooth import SimulatedTooth

__all__ = ["Restoration", "SimulatedMolar", "SimulatedTooth", "create_simulated_tooth"]
