"""The score of `train`, `sweep` and `register`, in mm on the surface of validation teeth.

It does not depend on a trial's latent space or loss function, so any two trials are comparable.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np
import torch
from scipy.spatial import KDTree

from raydent.data.dataset import Dataset
from raydent.errors import RaydentError, ScanError
from raydent.geometry.chart import Chart
from raydent.geometry.radial_map import GRID_SIZE, average_to_coarse_grid
from raydent.geometry.surface import FloatArray, IndexArray, Surface
from raydent.model.model import Model
from raydent.networks.autoencoder import Autoencoder
from raydent.networks.batches import iterate_crown_batches
from raydent.training.shape_gap import (
    ShapeGap,
    WassersteinShapeGap,
    compute_rms_norm,
    subsample_rows,
)

SCORE_VERSION = 2  # A sweep keeps the version that it was started with.
# A displacement that closes the gap reduces it by about its own size, so with a weight below 1 it
# lowers the score. Any other displacement raises it.
DISPLACEMENT_WEIGHT = 0.25
# Over all directions, unless that leaves a domain too few teeth. One takes about 0.1 s on a CPU.
_TRANSLATION_COUNT, _MIN_TEETH_PER_DOMAIN = 128, 16
_VERSION_1_TEETH_PER_DOMAIN = 256
_MAX_RECONSTRUCTED_TEETH = 32
_MIN_POINT_COUNT = 2048

# Maps (rows, source domain, target domain) to radial displacement maps in mm.
DisplacementFunction = Callable[[IndexArray, str, str], FloatArray]


class InsufficientValidationError(RaydentError):
    """A domain has too few validation teeth to compute a score."""


@dataclass(frozen=True)
class ValidationScore:
    """A model's translation score beside that of doing nothing. Lower is better."""

    score_mm: float
    baseline_mm: float
    tooth_count: int

    def to_metrics(self) -> dict[str, float]:
        """Return the fields under their MLflow metric names."""
        return {
            "validation_score_mm": self.score_mm,
            "validation_baseline_mm": self.baseline_mm,
            "validation_tooth_count": self.tooth_count,
        }

    def __str__(self) -> str:
        return (
            f"{self.score_mm:.5f} mm on {self.tooth_count} teeth; "
            f"doing nothing scores {self.baseline_mm:.5f} mm"
        )


class ValidationScorer:
    """Scores models on the validation teeth of `dataset`, except those of `excluded_patients`.

    Scores of another `version` are not comparable. Raises `InsufficientValidationError` below 2
    teeth per domain.
    """

    def __init__(
        self,
        dataset: Dataset,
        excluded_patients: Collection[str] = (),
        version: int = SCORE_VERSION,
    ) -> None:
        self._dataset, domains = dataset, dataset.cohort.domains
        gap_class: type[ShapeGap]
        gap_class, max_count = WassersteinShapeGap, _VERSION_1_TEETH_PER_DOMAIN
        if version > 1:
            direction_count = max(math.perm(len(domains), 2), 1)
            gap_class = ShapeGap
            max_count = max(_TRANSLATION_COUNT // direction_count, _MIN_TEETH_PER_DOMAIN)
        is_included = np.array([tooth.patient not in excluded_patients for tooth in dataset.teeth])
        self.rows_by_domain = {}
        for domain in domains:
            rows = dataset.get_rows("val", domain)
            self.rows_by_domain[domain] = subsample_rows(rows[is_included[rows]], max_count)
        self._gap = gap_class(dataset, self.rows_by_domain)
        for domain, rows in self.rows_by_domain.items():
            if len(rows) < 2:
                raise InsufficientValidationError(
                    f"{dataset.path}: has {len(rows)} validation teeth in domain {domain}, and a "
                    "score requires at least 2; set `split` to val on more rows of the manifest"
                )

    def score_model(self, model: Model) -> ValidationScore:
        """Return the translation score of `model`, and that of doing nothing."""
        return self.score_models([model])[0]

    def score_models(self, models: Sequence[Model]) -> list[ValidationScore]:
        """Score `models` alike: if one has another template, all register the teeth again."""
        is_same_template = all(
            np.array_equal(model.template.radii, self._dataset.template.radii) for model in models
        )
        baseline_mm, scores = self.score_identity_mm(), []
        tooth_count = sum(map(len, self.rows_by_domain.values()))
        for model in models:
            function = self.build_displacement_function(model, realign=not is_same_template)
            score_mm = sum_score_terms_mm(self.score_translation_mm(function))
            scores.append(ValidationScore(score_mm, baseline_mm, tooth_count))
        return scores

    @torch.inference_mode()
    def score_reconstruction_mm(self, autoencoder: Autoencoder, device: torch.device) -> float:
        """Return the mean symmetric distance between decoded points and the tooth's surface."""
        rows = subsample_rows(self._dataset.get_rows("val"), _MAX_RECONSTRUCTED_TEETH)
        distances: list[float] = []
        point_count = max(autoencoder.encoder_point_count, _MIN_POINT_COUNT)
        for crowns in iterate_crown_batches(self._dataset, rows, point_count, device):
            latents = autoencoder.encode_crowns(crowns)
            tensors = (
                crowns.radii,
                crowns.points,
                autoencoder.decode_points(crowns, latents, latents),
            )
            distances += map(
                partial(measure_surface_distance_mm, self._dataset.template.chart),
                *(tensor.cpu().numpy() for tensor in tensors),
                strict=False,
            )
        return float(np.mean(distances))

    def score_translation_mm(self, compute_displacements: DisplacementFunction) -> dict[str, float]:
        """Return two score terms, each averaged over all ordered pairs of domains.

        `gap_mm` is the distance between the translated set and the target set, which is large for
        the identity. `move_mm` is the RMS displacement, which is large if the source is ignored.
        """
        gaps_mm, rms_displacements_mm = [], []
        for source, target in permutations(self.rows_by_domain, 2):
            displacements = self._gap.compute_height_vectors(
                compute_displacements(self.rows_by_domain[source], source, target)
            )
            gaps_mm.append(self._gap.measure_gap_mm(displacements, source, target))
            rms_displacements_mm.append(compute_rms_norm(displacements))
        return {"gap_mm": float(np.mean(gaps_mm)), "move_mm": float(np.mean(rms_displacements_mm))}

    def score_identity_mm(self) -> float:
        """Return the translation score of zero displacement."""
        return sum_score_terms_mm(
            self.score_translation_mm(lambda rows, *_: 0 * self._dataset.radii[rows])
        )

    def build_displacement_function(
        self, model: Model, realign: bool = False
    ) -> DisplacementFunction:
        """Return a function that computes `model`'s displacements for rows of the dataset.

        `realign` is required unless `model` has the dataset's template.
        """
        pipeline, teeth = model.pipeline, self._dataset.teeth
        device = pipeline.hidden_motion.device

        def list_directions(rows: IndexArray, source: str, target: str) -> list[tuple[float, ...]]:
            if not model.age_range:
                return [model.resolve_direction(target, source)] * len(rows)
            # Each tooth is translated from its age to the age of one tooth of the target set.
            row_pairs = zip(rows, np.resize(self.rows_by_domain[target], len(rows)), strict=True)
            ages = np.array([[teeth[row].age for row in pair] for pair in row_pairs], float)
            return list(map(tuple, ages.clip(*model.age_range).tolist()))

        def translate_rows(rows: IndexArray, source: float, target: float) -> FloatArray:
            if realign:
                return np.stack([self._translate_mesh(model, row, source, target) for row in rows])
            transform = partial(pipeline.translate_latents, source=source, target=target)
            point_count = pipeline.autoencoder.encoder_point_count
            return np.concatenate(
                [
                    pipeline.translate_crowns(crowns, transform).displacements_mm
                    for crowns in iterate_crown_batches(self._dataset, rows, point_count, device)
                ]
            )

        def compute_displacements(rows: IndexArray, source: str, target: str) -> FloatArray:
            directions, indices = np.unique(
                list_directions(rows, source, target), axis=0, return_inverse=True
            )
            displacements_mm = np.empty((len(rows), GRID_SIZE, GRID_SIZE))
            for index, direction in enumerate(directions.tolist()):
                is_selected = indices == index
                displacements_mm[is_selected] = average_to_coarse_grid(
                    translate_rows(rows[is_selected], *direction)
                )
            return displacements_mm

        return compute_displacements

    def _translate_mesh(self, model: Model, row: int, source: float, target: float) -> FloatArray:
        """Translate `row` as a scan. A tooth that `model` rejects counts as unchanged."""
        mesh, chart = self._dataset.build_crown_mesh(row), self._dataset.template.chart.fine
        try:
            aligned_scan = model.align_scan(mesh, "right")
        except ScanError:
            return np.zeros((chart.size, chart.size))
        (translation,) = model.translate_aligned_scans([aligned_scan], source, target)
        radii = chart.compute_radial_map(Surface(translation.vertices, mesh.faces))
        return np.nan_to_num(radii - self._dataset.fine_radii[row])


def sum_score_terms_mm(score_terms: dict[str, float]) -> float:
    """Return the sum of `score_terms`, with `move_mm` weighted by `DISPLACEMENT_WEIGHT`."""
    return sum(
        value * (DISPLACEMENT_WEIGHT if name == "move_mm" else 1)
        for name, value in score_terms.items()
    )


def measure_surface_distance_mm(
    chart: Chart, radii: FloatArray, points: FloatArray, decoded_points: FloatArray
) -> float:
    """Return the symmetric nearest-neighbor distance between `points` and `decoded_points`.

    It is measured along the normals of `radii`, which reduces sampling noise. Non-finite
    `decoded_points` give NaN.
    """
    if not np.isfinite(decoded_points).all():
        return np.nan
    normals = np.stack(
        [chart.interpolate_at_points(axis, points) for axis in chart.compute_normals(radii).T.mT],
        axis=1,
    )
    nearest_surface_indices, nearest_decoded_indices = (
        KDTree(points).query(decoded_points)[1],
        KDTree(decoded_points).query(points)[1],
    )
    forward_mm = (
        (decoded_points - points[nearest_surface_indices]) * normals[nearest_surface_indices]
    ).sum(axis=1)
    backward_mm = ((decoded_points[nearest_decoded_indices] - points) * normals).sum(axis=1)
    return float(np.abs(forward_mm).mean() + np.abs(backward_mm).mean()) / 2
