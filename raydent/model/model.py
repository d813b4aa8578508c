"""A trained model, which translates scans in the scanner's coordinate frame."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import torch

from raydent import blas_threads
from raydent.errors import RaydentError, format_error_cause
from raydent.geometry.surface import FloatArray, Surface
from raydent.model import geometry_translation, input_adapters, latent_space, outcomes
from raydent.model.change_prediction import ChangePrediction
from raydent.model.directions import DirectionResolver, TranslationDirection
from raydent.model.input_adapters import ToothInput
from raydent.model.outcomes import ToothOutcomes, TranslationPlan
from raydent.model.pipeline import TranslationPipeline
from raydent.model.serialization import ModelMetadata, list_stored_weights, read_model
from raydent.model.translation_methods import (
    TranslationMethods,
    TranslationRequest,
    parse_fdi,
    validate_seed,
    warn_caller,
)
from raydent.networks.batches import CrownBatch
from raydent.networks.layers import hash_weights
from raydent.teeth import displacement
from raydent.teeth.crown import Crown, extract_crown
from raydent.teeth.deformation import deform_scan
from raydent.teeth.fdi import FdiNumber, Side
from raydent.teeth.pose import Pose, find_pose

if TYPE_CHECKING:
    from trimesh import Trimesh

SIMULATED_NOTICE = "This model learnt from simulated teeth. Its results say nothing of real ones."
_SIMULATED_SOURCE_NOTICE = "This model was fine-tuned from one that learnt from simulated teeth."
NO_CHANGE_NOTICE = (
    "This model changes nothing: its training domains differ by no more than chance explains. "
    "A small difference needs more patients."
)
_NO_PROGNOSIS = (
    "A result shows what teeth of that {} look like in the training cohort. "
    "It is not a prognosis for one patient."
)


@dataclass(frozen=True)
class AlignedScan:
    """A scan with its registration to the template, and the encoder's input."""

    scan: Surface
    pose: Pose
    crown: Crown

    @property
    def noise_key(self) -> int:
        return outcomes.compute_noise_key(self.scan)


@dataclass(frozen=True)
class Translation:
    """The result of translating one tooth."""

    vertices: FloatArray  # In the scan's own order and frame.
    change_mm: FloatArray  # Each vertex's displacement along the normal. Loss is negative.
    change: displacement.ChangeMetrics
    pose: Pose

    @property
    def scanned_fraction(self) -> float:
        """The fraction of the template region's area that the scan covers. Holes do not count."""
        return self.pose.fit.coverage


class Model(TranslationMethods):
    """A trained pipeline with its metadata. `raydent.load` returns one."""

    def __init__(self, metadata: ModelMetadata, pipeline: TranslationPipeline) -> None:
        self.metadata, self.pipeline, self.template = metadata, pipeline, pipeline.template
        self._stored_weight_names: list[str] | None = None

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "cpu") -> Self:
        """Load the directory `path` onto `device`. Raises `RaydentError` if either is invalid."""
        with torch.random.fork_rng(devices=[]):  # Building a network draws its initial weights.
            metadata, pipeline = read_model(Path(path))
        model = cls(metadata, pipeline).move_to_device(device)
        model._stored_weight_names = list_stored_weights(Path(path))
        return model

    def move_to_device(self, device: str) -> Self:
        """Move the networks to `device`. Raises `RaydentError` if it is not available."""
        try:
            torch.zeros(1, device=device).cpu()
        except (RuntimeError, AssertionError, ImportError) as error:  # Depends on torch's build.
            raise RaydentError(
                f"device {device!r} is not available: {format_error_cause(error)}"
            ) from None
        self.pipeline.to(device)
        return self

    def compute_weights_digest(self) -> str:
        """Return a digest of the stored weights, which is the same in every release."""
        return hash_weights(self.pipeline, self._stored_weight_names)

    @property
    def device(self) -> torch.device:
        return self.pipeline.hidden_motion.device

    @property
    def domains(self) -> list[str]:
        return self.metadata.cohort.domains

    @property
    def age_range(self) -> tuple[float, float] | None:
        """The minimum and maximum age in years, or None unless this is an age model."""
        return self.pipeline.translator.get_age_range()

    @property
    def directions(self) -> DirectionResolver:
        return DirectionResolver(self.domains, self.age_range)

    @property
    def has_outcome_range(self) -> bool:
        """Whether the model gives an interval and samples, and not only one outcome."""
        return self.pipeline.translator.outcome_noise_size > 0

    @property
    def notices(self) -> list[str]:
        """The disclaimers to display with this model's results."""
        no_prognosis = _NO_PROGNOSIS.format("age" if self.pipeline.by_age else "group")
        is_simulated = self.metadata.cohort.simulated
        has_simulated_source = any(each.cohort.simulated for each in self.metadata.source_models)
        return [
            *[SIMULATED_NOTICE] * is_simulated,
            *[_SIMULATED_SOURCE_NOTICE] * (has_simulated_source and not is_simulated),
            *[NO_CHANGE_NOTICE] * self.pipeline.translator.is_identity(),
            no_prognosis,
        ]

    def encode_teeth(self, teeth: Any, *, fdi: int | None = None) -> torch.Tensor:
        """Return a (teeth, latent size) tensor on the CPU, for any input of `translate`.

        A jaw gives one row: that of the tooth `fdi`, or else of the first that the model knows.
        Raises `ScanError` as `translate` does.
        """
        inputs, _ = input_adapters.unpack_geometry(teeth, "teeth")
        return latent_space.encode_inputs(self, inputs, parse_fdi(fdi))

    def decode_latents(self, latents: Any) -> list[Trimesh]:
        """Return one right-side crown per row of `latents`, in the template's frame, in mm.

        All have the same faces. Raises `RaydentError` for a wrong shape or a non-finite value.
        """
        rows = latent_space.convert_latents(latents, self.pipeline.autoencoder.latent_size)
        return [*map(input_adapters.convert_to_trimesh, latent_space.decode_surfaces(self, rows))]

    def sample_teeth(
        self, domain_or_age: str | float, count: int = 1, *, seed: int = 0
    ) -> list[Trimesh]:
        """Generate `count` new crowns of a domain or an age in years, as `decode_latents` gives.

        Raises `RaydentError` for an invalid argument, or if the translator is not generative.
        """
        value, _ = self.resolve_direction(domain_or_age, domain_or_age)
        if notice := self.directions.describe_extrapolation([TranslationPlan(value, value)]):
            warn_caller(notice)
        return self.decode_latents(
            latent_space.draw_latents(self, value, count, validate_seed(seed))
        )

    def plan_translation(
        self,
        to: str | float,
        source: str | float | None = None,
        sample_numbers: tuple[int, ...] = (),
        seed: int = 0,
    ) -> TranslationPlan:
        """Return the plan for these options. Raises `RaydentError` if one is invalid."""
        if sample_numbers:
            self.require_outcome_range("drawing samples")
        direction = self.resolve_direction(to, source)
        return TranslationPlan(*direction, source is None, sample_numbers, validate_seed(seed))

    def require_outcome_range(self, subject: str) -> None:
        """Raise a `RaydentError` that names the option `subject`, unless `has_outcome_range`."""
        if not self.has_outcome_range:
            raise RaydentError(
                f"{subject} needs a range of outcomes, but this model predicts only one; retrain "
                "it with this version's default autoencoder and translator"
            )

    def resolve_direction(
        self, to: str | float, source: str | float | None = None
    ) -> TranslationDirection:
        """Return the source and target as domain indices or ages.

        Raises `RaydentError` if either is unknown, or if `source` is None and cannot be inferred.
        """
        return self.directions.resolve_direction(to, source)

    def format_domain_or_age(self, domain_or_age: float) -> str:
        """Return the domain's name, or the age as text."""
        return f"{domain_or_age:g}" if self.age_range else self.domains[int(domain_or_age)]

    def resolve_side(self, tooth: FdiNumber | None) -> Side | None:
        """Return the side of `tooth`. Raises `RaydentError` if the model is for another type."""
        kind_name = self.metadata.cohort.default_tooth.kind_name
        if tooth and tooth.kind_name != kind_name:
            raise RaydentError(f"tooth {tooth}: this model knows only {kind_name}s")
        return tooth.side if tooth else None

    def align_scan(self, scan: Surface, side: Side | None = None) -> AlignedScan:
        """Register `scan` to the template, detecting `side` if None. Raises `ScanError`."""
        pose = find_pose(scan, self.template, side)
        point_count = self.pipeline.autoencoder.encoder_point_count
        return AlignedScan(scan, pose, extract_crown(scan, pose, self.template, point_count))

    def collate_crowns(self, crowns: Sequence[Crown]) -> CrownBatch:
        """Stack `crowns` into one batch on the model's device."""
        return CrownBatch.from_arrays(
            [crown.radii for crown in crowns],
            [crown.points for crown in crowns],
            [crown.fine_radii for crown in crowns],
            [self.metadata.cohort.default_tooth.position_index] * len(crowns),
            self.device,
        )

    def translate_aligned_scans(
        self, aligned_scans: Sequence[AlignedScan], source: float, target: float
    ) -> list[Translation]:
        """Translate `aligned_scans` as one batch, in the direction from `resolve_direction`."""
        if not aligned_scans:
            return []
        crowns = self.collate_crowns([scan.crown for scan in aligned_scans])
        bridge = partial(self.pipeline.translate_latents, source=source, target=target)
        output = self.pipeline.translate_crowns(crowns, None if source == target else bridge)
        return [
            self.apply_displacement(scan, displacement_mm)
            for scan, displacement_mm in zip(aligned_scans, output.displacements_mm, strict=True)
        ]

    def predict_outcomes(
        self, aligned_scans: Sequence[AlignedScan], plan: TranslationPlan
    ) -> list[ToothOutcomes]:
        """Compute the outcomes of `aligned_scans` as one batch, without moving their vertices."""
        if not aligned_scans:
            return []
        crowns = self.collate_crowns([scan.crown for scan in aligned_scans])
        latents = self.pipeline.encode_crowns(crowns)
        noise_keys = torch.tensor([scan.noise_key for scan in aligned_scans])
        outcome_latents, flags = outcomes.bridge_outcomes(self.pipeline, plan, latents, noise_keys)
        maps_mm = outcomes.decode_outcomes(self.pipeline, crowns, latents, outcome_latents)
        return outcomes.split_outcomes(plan, maps_mm, flags.cpu().numpy())

    @blas_threads.limit_blas_threads()
    def apply_displacement(
        self, aligned_scan: AlignedScan, displacement_mm: FloatArray
    ) -> Translation:
        """Move the vertices of `aligned_scan` by `displacement_mm`, on the coarse or fine grid."""
        scan, pose, crown = aligned_scan.scan, aligned_scan.pose, aligned_scan.crown
        result = deform_scan(scan, pose, crown, self.template, displacement_mm)
        return Translation(result.vertices, result.change_mm, result.change, pose)

    def _predict_medians(
        self, inputs: Sequence[ToothInput], request: TranslationRequest
    ) -> list[ChangePrediction[FloatArray]]:
        return [
            geometry_translation.describe_median(scan, predictions, request.tooth)
            for scan, predictions in geometry_translation.predict_inputs(self, inputs, request)
        ]

    def _draw_samples(
        self, inputs: Sequence[ToothInput], request: TranslationRequest
    ) -> list[list[FloatArray]]:
        return [
            [
                scan.merge_vertices([each.apply_outcome(number) for each in predictions])
                for number in request.sample_numbers
            ]
            for scan, predictions in geometry_translation.predict_inputs(self, inputs, request)
        ]
