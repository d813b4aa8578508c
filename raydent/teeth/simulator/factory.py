"""Select the simulator of a tooth by its FDI number."""

from raydent.errors import RaydentError
from raydent.teeth.fdi import FdiNumber
from raydent.teeth.simulator.anterior import SimulatedAnteriorTooth
from raydent.teeth.simulator.molar import SimulatedMolar
from raydent.teeth.simulator.tooth import SimulatedTooth


def create_simulated_tooth(fdi: int | FdiNumber, seed: int | tuple[int, ...]) -> SimulatedTooth:
    """Return tooth `fdi` of the person `seed`.

    Raises `RaydentError` unless `fdi` is 16, an incisor or a canine.
    """
    tooth = FdiNumber.from_text(str(fdi))
    if tooth.is_anterior:
        return SimulatedAnteriorTooth(tooth, seed)
    if tooth.number != 16:
        raise RaydentError(
            f"tooth {tooth} is not simulated: choose 16, or an incisor or canine "
            "(11-13, 21-23, 31-33 or 41-43)"
        )
    return SimulatedMolar(seed)
