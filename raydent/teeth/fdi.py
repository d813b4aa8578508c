"""FDI tooth numbers (ISO 3950): a quadrant from 1 to 4, then a position from the midline."""

import re
from dataclasses import dataclass
from typing import Literal, Self

from raydent.errors import RaydentError

Side = Literal["right", "left"]

POSITION_COUNT = 16  # Eight in each jaw. Left and right teeth share a position.

_KIND_NAMES = ["incisor"] * 2 + ["canine"] + ["premolar"] * 2 + ["molar"] * 3
_QUADRANTS = {(True, "right"): 1, (True, "left"): 2, (False, "left"): 3, (False, "right"): 4}


@dataclass(frozen=True)
class FdiNumber:
    """A permanent tooth."""

    number: int

    @classmethod
    def from_text(cls, text: str | int) -> Self:
        """Parse 16, "16", a spreadsheet's "16.0", or "1.6" as some countries write it.

        Raises `RaydentError` unless `text` is a permanent tooth.
        """
        match = re.fullmatch(r"(?:fdi ?)?([1-4])[.,]?([1-8])(?:[.,]0+)?", str(text).strip().lower())
        if match is None:
            raise RaydentError(
                f"tooth {str(text)!r} is not the FDI number of a permanent tooth "
                "(11-18, 21-28, 31-38 or 41-48)"
            )
        return cls(int(match[1] + match[2]))

    @property
    def side(self) -> Side:
        """The patient's right or left."""
        return "right" if self.number // 10 in (1, 4) else "left"

    @property
    def is_upper(self) -> bool:
        """Whether the tooth is in the upper jaw."""
        return self.number // 10 in (1, 2)

    @property
    def is_molar(self) -> bool:
        """Whether the tooth is a molar."""
        return self.number % 10 >= 6

    @property
    def is_anterior(self) -> bool:
        """Whether the tooth is an incisor or a canine."""
        return self.number % 10 <= 3

    @property
    def kind_name(self) -> str:
        """The jaw and kind, such as "upper incisor". A model knows the teeth of one such name."""
        return f"{'upper' if self.is_upper else 'lower'} {_KIND_NAMES[self.number % 10 - 1]}"

    @property
    def position_index(self) -> int:
        """0 to 7 for upper positions 1 to 8, and 8 to 15 for the lower ones."""
        return self.number % 10 - 1 + (0 if self.is_upper else POSITION_COUNT // 2)

    def to_side(self, side: str) -> Self:
        """Return the corresponding tooth of the same jaw on `side`: "right" or "left"."""
        return type(self)(10 * _QUADRANTS[self.is_upper, side] + self.number % 10)

    def __str__(self) -> str:
        return str(self.number)
