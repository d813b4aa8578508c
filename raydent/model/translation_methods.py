"""The translation methods that `Model` and `Client` share. This module does not import torch."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from raydent.errors import RaydentError
from raydent.geometry.surface import FloatArray
from raydent.model import input_adapters
from raydent.model.change_prediction import ChangePrediction
from raydent.model.input_adapters import ToothInput
from raydent.teeth.fdi import FdiNumber

if TYPE_CHECKING:
    from trimesh import PointCloud, Trimesh

MAX_SAMPLE_COUNT = 100  # Per tooth and call. Each sample costs most of a translation.
_PACKAGE_DIRECTORY = str(Path(__file__).parents[1])

type ScanPath = str | os.PathLike[str]
type DomainOrAge = str | float


@dataclass(frozen=True)
class TranslationRequest:
    """The options of one call."""

    to: DomainOrAge
    source: DomainOrAge | None = None
    tooth: FdiNumber | None = None
    sample_numbers: tuple[int, ...] = ()
    seed: int = 0


def list_sample_numbers(count: int, option: str) -> tuple[int, ...]:
    """Return 1 to `count`. Raises a `RaydentError` that names `option` if `count` is invalid."""
    if not isinstance(count, Integral) or not 1 <= count <= MAX_SAMPLE_COUNT:
        raise RaydentError(f"{option}={count!r} is not an integer from 1 to {MAX_SAMPLE_COUNT}")
    return tuple(range(1, count + 1))


def validate_seed(seed: int) -> int:
    """Return `seed` as an `int`. Raises `RaydentError` unless it is a non-negative integer."""
    if not isinstance(seed, Integral) or seed < 0:
        raise RaydentError(f"seed={seed!r} is not a non-negative integer")
    return int(seed)


def warn_caller(message: str) -> None:
    """Issue a `UserWarning` that is attributed to the first caller outside raydent."""
    warnings.warn(message, stacklevel=2, skip_file_prefixes=(_PACKAGE_DIRECTORY + os.sep,))


class TranslationMethods(ABC):
    """Converts the inputs and results of translations. A subclass computes the new vertices."""

    @overload
    def translate(  # type: ignore[overload-overlap]
        self,
        tooth: ScanPath,
        to: DomainOrAge,
        *,
        source: DomainOrAge | None = None,
        fdi: int | None = None,
    ) -> Trimesh | PointCloud: ...

    @overload
    def translate(
        self,
        tooth: list[Any] | tuple[Any, ...],
        to: DomainOrAge,
        *,
        source: DomainOrAge | None = None,
        fdi: int | None = None,
    ) -> list[Any]: ...

    @overload
    def translate[GeometryT](
        self,
        tooth: GeometryT,
        to: DomainOrAge,
        *,
        source: DomainOrAge | None = None,
        fdi: int | None = None,
    ) -> GeometryT: ...

    def translate(
        self,
        tooth: Any,
        to: DomainOrAge,
        *,
        source: DomainOrAge | None = None,
        fdi: int | None = None,
    ) -> Any:
        """Return `tooth` translated to the domain, or the age in years, `to`.

        Takes a Trimesh, a trimesh PointCloud, an (N, 3) or (B, N, 3) array or tensor, or pytorch3d
        Meshes or Pointclouds, and returns a new one of the same type. The path of a tooth or a
        labelled jaw gives a Trimesh, or a PointCloud if the file has no faces. A list gives a list.

        `source` is required for ages or more than two domains. `fdi` gives the side, which is
        otherwise detected, or selects a jaw's tooth. Raises `ScanError`, with the index in a batch,
        if an input is not a tooth of the model's type or, without `source`, if it clearly belongs
        to the domain `to`.
        """
        return self._predict_geometry(tooth, TranslationRequest(to, source, parse_fdi(fdi)))[0]

    @overload
    def predict_change(
        self,
        tooth: ScanPath | Trimesh | PointCloud,
        to: DomainOrAge,
        *,
        source: DomainOrAge | None = None,
        fdi: int | None = None,
    ) -> ChangePrediction[Any]: ...

    @overload
    def predict_change(
        self,
        tooth: list[Any] | tuple[Any, ...],
        to: DomainOrAge,
        *,
        source: DomainOrAge | None = None,
        fdi: int | None = None,
    ) -> list[ChangePrediction[Any]]: ...

    @overload  # The type of an array does not show whether it is a batch.
    def predict_change(
        self,
        tooth: object,
        to: DomainOrAge,
        *,
        source: DomainOrAge | None = None,
        fdi: int | None = None,
    ) -> Any: ...

    def predict_change(
        self,
        tooth: Any,
        to: DomainOrAge,
        *,
        source: DomainOrAge | None = None,
        fdi: int | None = None,
    ) -> Any:
        """Return the result of `translate` as `.mesh`, with the fields of changes.csv.

        A list or a batch gives a list with one prediction per item. For a jaw, the fields are those
        of the tooth `fdi`, or else of the first translated tooth.
        """
        request = TranslationRequest(to, source, parse_fdi(fdi))
        result, predictions = self._predict_geometry(tooth, request)
        if input_adapters.is_batch(tooth):
            return [replace(each, mesh=result[index]) for index, each in enumerate(predictions)]
        return replace(predictions[0], mesh=result)

    def sample_translations(
        self,
        tooth: Any,
        to: DomainOrAge,
        count: int,
        *,
        seed: int = 0,
        source: DomainOrAge | None = None,
        fdi: int | None = None,
    ) -> list[Any]:
        """Return `count` plausible outcomes, of which `translate` gives the median.

        They equal those of `raydent translate --samples COUNT --seed SEED`. Raises `RaydentError`
        if `count` is not from 1 to `MAX_SAMPLE_COUNT`, or if the model predicts only one outcome.
        """
        numbers = list_sample_numbers(count, "count")
        request = TranslationRequest(to, source, parse_fdi(fdi), numbers, validate_seed(seed))
        inputs, rebuild = input_adapters.unpack_geometry(tooth)
        samples = self._draw_samples(inputs, request)
        return [rebuild([vertices[index] for vertices in samples]) for index in range(count)]

    def _predict_geometry(
        self, geometry: Any, request: TranslationRequest
    ) -> tuple[Any, list[ChangePrediction[FloatArray]]]:
        inputs, rebuild = input_adapters.unpack_geometry(geometry)
        predictions = self._predict_medians(inputs, request)
        return rebuild([prediction.mesh for prediction in predictions]), predictions

    @abstractmethod
    def _predict_medians(
        self, inputs: Sequence[ToothInput], request: TranslationRequest
    ) -> list[ChangePrediction[FloatArray]]:
        """Return one prediction per item of `inputs`, whose `mesh` is the new vertices."""

    @abstractmethod
    def _draw_samples(
        self, inputs: Sequence[ToothInput], request: TranslationRequest
    ) -> list[list[FloatArray]]:
        """Return for each of `inputs` the new vertices of each of `request.sample_numbers`."""


def parse_fdi(fdi: int | None) -> FdiNumber | None:
    """Return the tooth that the keyword `fdi` gives, if any. Raises `RaydentError`."""
    return None if fdi is None else FdiNumber.from_text(fdi)
