"""The test teeth that each system translates, and the reference teeth for its metrics."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations
from pathlib import Path
from typing import Final

import numpy as np
import torch
from torch import Tensor

from raydent import metrics
from raydent.data.dataset import Dataset
from raydent.errors import RaydentError
from raydent.evaluation.confidence_intervals import Scores, create_mean_samples
from raydent.geometry.surface import FloatArray, IndexArray, Surface
from raydent.metrics import solver_selection
from raydent.model.model import Model, TranslationDirection
from raydent.networks.batches import INFERENCE_BATCH_SIZE
from raydent.networks.pointnet import PointNetClassifier
from raydent.teeth.crown import extract_crown
from raydent.teeth.pose import Pose

EVALUATION_POINT_COUNT = 2048
# Set metrics are quadratic in the tooth count: minutes at this limit, hours for 1,000.
_MAX_CPU_TOOTH_COUNT = 150
DISTANCE_NAMES: Final = ("cd", "emd")


@dataclass(frozen=True)
class DomainPair:
    """A translation direction, by domain name."""

    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source} to {self.target}"


@dataclass(frozen=True)
class EvaluationOptions:
    """The values of `--teeth`, `--truth` and `--ages`."""

    max_tooth_count: int | None = None  # Test teeth per domain.
    # Contains each scan's true state in the other domain, under the scan's file name.
    ground_truth_directory: Path | None = None
    # An age model's target for each domain, in years. Defaults to the domains' median ages.
    target_ages: Sequence[float] = ()


def count_evaluated_teeth(dataset: Dataset, options: EvaluationOptions) -> int:
    """Return the number of test teeth per domain.

    It is equal for all domains, so that the chance level of 1-NNA is 50%. Raises `RaydentError` if
    it is below 2, or if `options` do not match `dataset`.
    """
    domains = dataset.cohort.domains
    tooth_count = min(
        len(dataset.get_rows(split, name)) for name in domains for split in ("test", "train")
    )
    if tooth_count < 2:
        raise RaydentError(f"{dataset.path}: requires at least 2 test teeth per domain")
    if options.ground_truth_directory and not options.ground_truth_directory.is_dir():
        raise RaydentError(f"--truth {options.ground_truth_directory}: no such directory")
    if options.ground_truth_directory and len(domains) > 2:
        raise RaydentError("--truth requires exactly 2 domains, because it has one file per scan")
    if options.target_ages and len(options.target_ages) != len(domains):
        raise RaydentError(f"--ages requires one age for each of {', '.join(domains)}")
    has_gpu_kernels = torch.cuda.is_available() and solver_selection.supports_triton(
        torch.device("cuda")
    )
    return min(
        tooth_count,
        options.max_tooth_count or (tooth_count if has_gpu_kernels else _MAX_CPU_TOOTH_COUNT),
    )


class EvaluationSet:
    """A fixed subset of `dataset`, and the metrics that compare point clouds with it.

    `classifier` is None if only the accuracy against ground truth is scored.
    """

    def __init__(
        self, dataset: Dataset, classifier: PointNetClassifier | None, options: EvaluationOptions
    ) -> None:
        self.dataset, self.classifier, self.options = dataset, classifier, options
        self.domains = dataset.cohort.domains
        self.device = next(classifier.parameters()).device if classifier else torch.device("cpu")
        self.tooth_count = count_evaluated_teeth(dataset, options)
        self.directions = [DomainPair(*pair) for pair in permutations(self.domains, 2)]

    def select_rows(self, split: str, domain: str) -> IndexArray:
        """Return a seeded random subset of `tooth_count` rows of `split` and `domain`."""
        return np.random.default_rng(0).permutation(self.dataset.get_rows(split, domain))[
            : self.tooth_count
        ]

    def get_clouds(self, split: str, domain: str, half: int = 0) -> FloatArray:
        """Return the selected teeth's points. `half` 0 and 1 are independent samples."""
        return self.dataset.points[
            self.select_rows(split, domain),
            half * EVALUATION_POINT_COUNT : (half + 1) * EVALUATION_POINT_COUNT,
        ]

    def sample_cloud(self, scan: Surface, pose: Pose, seed: int) -> FloatArray:
        """Preprocess `scan`, which `pose` aligns to the dataset's template, like a test tooth."""
        crown = extract_crown(scan, pose, self.dataset.template, EVALUATION_POINT_COUNT, seed)
        return crown.points.astype(np.float32)

    def resolve_direction(self, model: Model, row: int, target: str) -> TranslationDirection:
        """Return `model`'s direction from the tooth in `row` to the domain `target`.

        Raises `RaydentError` if an age model is given a tooth without an age.
        """
        tooth = self.dataset.teeth[row]
        if not model.age_range:
            return model.resolve_direction(target, tooth.domain)
        if tooth.age is None:
            raise RaydentError(f"{tooth.file}: has no age, which an age model needs")
        # A test tooth's age may be slightly outside the training range.
        return model.resolve_direction(
            self._target_ages[target], float(np.clip(tooth.age, *model.age_range))
        )

    def compute_set_metrics(self, clouds: FloatArray, domain: str) -> Scores:
        """Compute MMD, COV and 1-NNA of `clouds` against the test teeth of `domain`."""
        scores: Scores = {}
        for name in DISTANCE_NAMES:
            neighbors = metrics.neighbours(
                self._upload_clouds(clouds),
                self._upload_clouds(self.get_clouds("test", domain)),
                name,
                within_reference=self._reference_neighbors[domain, name],
            )
            scores[f"mmd_{name}"] = create_mean_samples(neighbors.reference_to_generated.distance)
            scores[f"cov_{name}"] = create_mean_samples(neighbors.covered)
            scores[f"nna_{name}"] = create_mean_samples(neighbors.correct)
        return scores

    @torch.inference_mode()
    def compute_classifier_accuracy(self, clouds: FloatArray, domain: str) -> Scores:
        """Score whether the classifier assigns each of `clouds` to `domain`."""
        assert self.classifier
        batches = torch.tensor(clouds, dtype=torch.float32).split(INFERENCE_BATCH_SIZE)
        labels = torch.cat(
            [self.classifier(batch.to(self.device)).argmax(dim=1) for batch in batches]
        )
        return {"accuracy": create_mean_samples(labels.cpu().numpy() == self.domains.index(domain))}

    def compute_source_retrieval(self, clouds: FloatArray, domain: str) -> Scores:
        """Score whether `clouds[i]` is nearest to test tooth `i` of the source `domain`."""
        sources = self.get_clouds("test", domain, half=1)
        nearest = metrics.nearest(self._upload_clouds(clouds), sources, "cd")
        return {"own_source": create_mean_samples(nearest.index == np.arange(len(clouds)))}

    def compute_distances(
        self, first_clouds: FloatArray, second_clouds: FloatArray, prefix: str = ""
    ) -> Scores:
        """Compute Chamfer and EMD per pair of two (B, N, 3) batches. Keys start with `prefix`."""
        clouds = self._upload_clouds(first_clouds), self._upload_clouds(second_clouds)
        return {
            f"{prefix}cd": create_mean_samples(metrics.chamfer(*clouds).tolist()),
            f"{prefix}emd": create_mean_samples(metrics.emd(*clouds).tolist()),
        }

    def _upload_clouds(self, clouds: FloatArray) -> FloatArray | Tensor:
        """`metrics` uses a GPU for tensors that are on it, and CPU threads or Ray for arrays."""
        if solver_selection.supports_triton(self.device):
            return torch.tensor(clouds).to(self.device)
        return clouds

    @cached_property
    def _reference_neighbors(self) -> dict[tuple[str, str], metrics.Nearest]:
        return {
            (domain, name): metrics.nearest_within(
                self._upload_clouds(self.get_clouds("test", domain)), name
            )
            for domain in self.domains
            for name in DISTANCE_NAMES
        }

    @cached_property
    def _target_ages(self) -> dict[str, float]:
        def compute_median_age(domain: str) -> float:
            rows = self.dataset.get_rows("train", domain)
            return float(np.median([self.dataset.teeth[row].age or 0 for row in rows]))

        return dict(
            zip(
                self.domains,
                self.options.target_ages or map(compute_median_age, self.domains),
                strict=True,
            )
        )
