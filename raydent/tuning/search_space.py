"""What a sweep searches, what it optimizes, and the options of one invocation."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, PositiveFloat, field_validator, model_validator

from raydent.model.settings import ModelSettings
from raydent.networks.settings import UserSettings, reject_ambiguous_number
from raydent.records import StrictModel
from raydent.tracking.tracker import flatten_mapping
from raydent.training.config import apply_overrides
from raydent.training.validation_score import SCORE_VERSION

MetricName = Literal["score_mm", "gap_mm", "move_mm", "reconstruction_mm", "validation_loss"]
MetricMode = Literal["min", "max"]
ParameterValue = bool | int | float | str
TrialParameters = dict[str, ParameterValue]  # By dotted key, such as `unet.training.learning_rate`.


class ParameterRange(UserSettings):
    """A closed numeric interval, sampled linearly or on a log scale."""

    low: float
    high: float
    log: bool = False
    step: PositiveFloat | None = None

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low must be below high")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("log requires low > 0 and no step")
        if not self.contains_value(self.high):
            raise ValueError("high must be a whole number of steps above low")
        return self

    def contains_value(self, value: float) -> bool:
        """Return whether `value` is in the interval, and a multiple of `step` above `low`."""
        steps = (value - self.low) / self.step if self.step else 0
        return self.low <= value <= self.high and abs(steps - round(steps)) < 1e-9


class AshaSettings(UserSettings):
    """Trials are scored at `rungs` budgets, each `reduction` times the previous one."""

    rungs: int = Field(default=3, ge=1, le=8)
    reduction: int = Field(default=4, ge=2)

    def get_step_fraction(self, rung: int) -> float:
        """Return the fraction of a trial's steps at the zero-based index `rung`."""
        return float(self.reduction ** (rung + 1 - self.rungs))


class SweepSettings(StrictModel):
    """Everything that determines a sweep's results, except the dataset."""

    base: ModelSettings
    space: dict[str, ParameterRange | list[ParameterValue]]
    asha: AshaSettings = AshaSettings()
    metric: MetricName = "score_mm"
    mode: MetricMode = "min"
    score_version: int = SCORE_VERSION  # Not a key of the sweep file.

    @property
    def initial_parameters(self) -> TrialParameters:
        """The first trial's parameters: the values that `train` would use."""
        values = flatten_mapping(self.base.model_dump())
        return {key: values[key] for key in self.space}

    def is_role_tuned(self, role: str) -> bool:
        """Return whether trials differ in `role`, which is "autoencoder" or "translator"."""
        return any(key.partition(".")[0] in self.list_settings_blocks(role) for key in self.space)

    def list_settings_blocks(self, role: str) -> list[ParameterValue]:
        """Return the top-level keys that the network of `role` can depend on.

        Raises `RaydentError` if a trial could pair a translator with an unsupported autoencoder.
        """
        autoencoders, translators = (
            [getattr(self.base, key), *list_choices(self.space, key)]
            for key in ("autoencoder", "translator")
        )
        if role == "autoencoder":
            return [role, "seed", *autoencoders]
        pairings = (
            self.base.model_copy(update={"autoencoder": autoencoder, "translator": translator})
            for autoencoder, translator in product(autoencoders, translators)
        )
        return [role, "seed", *(settings.translator_block for settings in pairings)]

    def dump_active_settings(self) -> dict[str, Any]:
        """Return the sweep without the blocks of `base` that no trial reads."""
        keys = {*self.list_settings_blocks("autoencoder"), *self.list_settings_blocks("translator")}
        return self.model_dump(exclude={"base", "score_version"}) | self.base.model_dump(
            include=keys
        )

    def build_settings(
        self, parameters: Mapping[str, ParameterValue], origin: str = "settings"
    ) -> ModelSettings:
        """Apply `parameters` to `base`. A `RaydentError` for a bad value names `origin`."""
        overrides: dict[str, Any] = {}
        for key, value in parameters.items():
            *path, leaf_key = key.split(".")
            node = overrides
            for name in path:
                node = node.setdefault(name, {})
            node[leaf_key] = value
        return apply_overrides(self.base, overrides, origin)


class ResourceRequest(UserSettings):
    """The CPU cores and GPUs of one trial. None selects the default."""

    cpu: int | None = Field(default=None, ge=1, validation_alias=AliasChoices("cpu", "CPU"))
    gpu: float | None = Field(default=None, ge=0, validation_alias=AliasChoices("gpu", "GPU"))

    @field_validator("cpu", mode="before")
    @classmethod
    def _check_core_count(cls, value: Any) -> Any:
        reject_ambiguous_number(value, is_integer=True)
        return value

    @field_validator("gpu")
    @classmethod
    def _check_gpu_fraction(cls, value: float | None) -> float | None:
        if value and not (0.001 <= value < 1 or value.is_integer()):
            raise ValueError("expected 0, a fraction from 0.001 to 1, or a whole number")
        return value


@dataclass(frozen=True)
class SweepOptions:
    """The options that may change when a sweep is resumed."""

    trial_count: int = 20
    time_budget_s: float | None = None
    resources: ResourceRequest = ResourceRequest()  # noqa: RUF009
    initial_points: tuple[TrialParameters, ...] = ()  # Tried after `initial_parameters`.
    builtin_name: str = ""  # Empty unless the sweep file is a built-in one.
    worker_count: int = 1  # Per trial.
    max_concurrent_trials: int | None = None


def list_choices(space: Mapping[str, Any], key: str) -> list[Any]:
    """Return the choices of `key` in `space`, or [] if it is absent or a numeric range."""
    return space[key] if isinstance(space.get(key), list) else []


def contains_value(
    search_range: ParameterRange | list[ParameterValue], value: ParameterValue
) -> bool:
    """Return whether a trial that samples `search_range` can have `value`."""
    if isinstance(search_range, list):
        return value in search_range
    return search_range.contains_value(float(value))
