"""The measurements of a translation. This module does not import torch: `Client` uses it."""

from dataclasses import dataclass, fields
from typing import Any, Self

from raydent.geometry.surface import FloatArray
from raydent.teeth.fdi import Side

ChangeRecord = dict[str, object]


@dataclass(frozen=True, eq=False)
class ChangeFields:
    """The columns of changes.csv, except `file`. `source` is the column `from`."""

    source: str
    to: str
    tooth: int | None
    side: Side
    volume_change_mm3: float
    volume_low_mm3: float | None  # The 80% prediction interval; None if the model has none.
    volume_high_mm3: float | None
    mean_height_change_mm: float
    largest_height_change_mm: float
    scanned_fraction: float
    trained_on: str

    def to_record(self) -> ChangeRecord:
        """Return the values by column name."""
        return {column: getattr(self, name) for column, name in _FIELD_NAMES_BY_COLUMN.items()}

    @classmethod
    def from_record(cls, record: dict[str, Any], **other_fields: Any) -> Self:
        """Invert `to_record`, ignoring unknown columns. `other_fields` are a subclass's."""
        values = {name: record[column] for column, name in _FIELD_NAMES_BY_COLUMN.items()}
        return cls(**values, **other_fields)


_FIELD_NAMES_BY_COLUMN = {
    "from" if field.name == "source" else field.name: field.name for field in fields(ChangeFields)
}


@dataclass(frozen=True, eq=False)
class ChangePrediction[GeometryT](ChangeFields):
    """The result of `predict_change`: the median outcome and its measurements."""

    mesh: GeometryT  # The result of `translate`.
    change_mm: FloatArray  # Each vertex's displacement along the normal. Loss is negative.
    model_version: str | None = None  # The version that an endpoint used; None for a local model.
