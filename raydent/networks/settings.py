"""The base classes of the networks' settings. docs/training.md explains the keys."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

from raydent.data.dataset import Dataset
from raydent.records import StrictModel


def reject_ambiguous_number(value: Any, *, is_integer: bool) -> None:
    """Raise ValueError if pydantic would convert `value` to a number that may not be intended."""
    if isinstance(value, bool):
        raise ValueError("expected a number, not a boolean")
    if not isinstance(value, str):
        return
    if re.match(r"[-+]?0[\d_]", value):
        raise ValueError("a leading zero can denote an octal number; remove it")
    if re.search(r"\d[,'\s]\d", value) or (
        is_integer and re.fullmatch(r"[-+]?\d{1,3}(\.\d{3})+", value)
    ):
        raise ValueError("write numbers without thousands separators, and with a decimal point")


class UserSettings(StrictModel):
    """A record that users write in YAML, whose numeric fields reject ambiguous values."""

    @field_validator("*", mode="before")
    @classmethod
    def _check_numeric_field(cls, value: Any, info: ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if annotation in (int, float):
            reject_ambiguous_number(value, is_integer=annotation is int)
        elif annotation is not bool and isinstance(value, bool):  # Literal[1] accepts True.
            raise ValueError("a boolean is not valid for this key")
        return value


class TrainingSettings(UserSettings):
    """The optimizer, learning-rate schedule and validation of one training stage."""

    steps: NonNegativeInt
    batch: int = Field(ge=2)  # The global batch size, over all workers.
    learning_rate: PositiveFloat
    optimiser: Literal["adamw", "adamax", "muon"] = "adamw"
    momentum: float = Field(default=0.9, ge=0, lt=1)
    weight_decay: float = Field(default=0, ge=0)
    decay: Literal["cosine", "plateau", "halving", "none"] = "cosine"
    ema: float = Field(default=0, ge=0, lt=1)
    validate_every: PositiveInt = 100
    patience: NonNegativeInt = 0  # Validations without improvement; 0 disables stopping.
    bf16: bool = False  # Ignored if the device has no native bfloat16.


class NetworkSettings(UserSettings):
    """One network's block in a config file and in model.json.

    A subclass declares its own keys, and then `training: TrainingSettings`.
    """

    def validate_dataset(self, dataset: Dataset) -> None:
        """Raise `RaydentError` if the network cannot be trained on `dataset`."""

    def check_overrides(self, name: str, overrides: Mapping[str, Any]) -> str | None:
        """Return a notice if keys in `overrides`, a config file's block `name`, have no effect.

        Raises `ValueError` if `overrides` requests something that the network does not support.
        """
        return None
