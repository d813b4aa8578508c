"""The paper's evaluation protocol, extended with per-tooth metrics."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import batched

import numpy as np
import torch

from raydent.errors import ScanError
from raydent.evaluation import inference
from raydent.evaluation.confidence_intervals import Scores, create_mean_samples, pool_scores
from raydent.evaluation.evaluation_set import EVALUATION_POINT_COUNT, DomainPair, EvaluationSet
from raydent.evaluation.ground_truth import GroundTruth
from raydent.evaluation.inference import InferenceRequest, InferenceResult
from raydent.evaluation.reconstruction import score_cycles, score_reconstructions
from raydent.evaluation.systems import EvaluatedSystem
from raydent.model.model import AlignedScan, Model
from raydent.networks.batches import INFERENCE_BATCH_SIZE
from raydent.progress import print_message
from raydent.teeth.pose import find_pose

CYCLE_TOOTH_COUNT = 8  # Per direction. A round trip doubles the cost of a translation.
_MAX_CACHED_TEETH = 512  # Bounds the memory of each cache.
_CLOUD_SEED_OFFSET = 2**32  # Makes an output's points independent of its input's.


class Evaluator:
    """Computes the metrics of systems on `evaluation_set`."""

    def __init__(self, evaluation_set: EvaluationSet) -> None:
        self.evaluation_set = evaluation_set
        self.load_ground_truth = lru_cache(maxsize=_MAX_CACHED_TEETH)(self._read_ground_truth)
        # The systems of one cohort share its template, so each tooth is registered once.
        self._aligned_scans: dict[tuple[int, int, str], AlignedScan] = {}

    def compute_sampling_floor(self, domain: str) -> Scores:
        """Compute the distances between two samples of each test tooth of `domain`."""
        first, second = (self.evaluation_set.get_clouds("test", domain, half) for half in (0, 1))
        return self.evaluation_set.compute_distances(first, second)

    def score_real_teeth(self, domain: str) -> Scores:
        """Score training against test teeth (the oracle), and the classifier on test teeth."""
        evaluation_set = self.evaluation_set
        oracle = evaluation_set.compute_set_metrics(
            evaluation_set.get_clouds("train", domain), domain
        )
        return oracle | evaluation_set.compute_classifier_accuracy(
            evaluation_set.get_clouds("test", domain), domain
        )

    def score_true_pairs(self, direction: DomainPair) -> Scores:
        """Score the source retrieval of the ground truth. Empty if one cannot be registered."""
        evaluation_set, dataset, clouds = self.evaluation_set, self.evaluation_set.dataset, []
        for row in evaluation_set.select_rows("test", direction.source).tolist():
            surface, tooth = self.load_ground_truth(row).surface, dataset.teeth[row]
            try:
                pose = find_pose(surface, dataset.template, tooth.side, require_same_kind=False)
            except ScanError as error:
                print_message(f"True pairs not scored: the ground truth of {tooth.file} {error}")
                return {}
            clouds.append(evaluation_set.sample_cloud(surface, pose, row + _CLOUD_SEED_OFFSET))
        return evaluation_set.compute_source_retrieval(np.stack(clouds), direction.source)

    def score_system(self, system: EvaluatedSystem, direction: DomainPair) -> Scores:
        """Compute the per-tooth samples of every metric that applies to `system`."""
        evaluation_set, model = self.evaluation_set, system.model
        rows = evaluation_set.select_rows("test", direction.source).tolist()
        parts, clouds, sampled_clouds = [], [], []
        for part_rows, has_cycle in (
            (rows[:CYCLE_TOOTH_COUNT], True),
            (rows[CYCLE_TOOTH_COUNT:], False),
        ):
            request = InferenceRequest(has_cycle, has_sample=True)
            for batch in self.iterate_batches(system, part_rows, direction.target, request):
                for row, result in batch.items():
                    parts.append(self._score_against_truth(model, row, result))
                    arguments = evaluation_set, system, result, row + _CLOUD_SEED_OFFSET
                    clouds.append(inference.sample_output_cloud(*arguments))
                    if system.has_outcome_range:
                        sampled_clouds.append(inference.sample_output_cloud(*arguments, True))
                parts.append(score_cycles(evaluation_set, model, [*batch.values()]))
                if system.reports_reconstruction:
                    parts.append(score_reconstructions(evaluation_set, model, [*batch.values()]))
        medians, samples = np.stack(clouds), np.stack(sampled_clouds or clouds)
        scores = (
            pool_scores(parts)
            | evaluation_set.compute_set_metrics(samples, direction.target)
            | evaluation_set.compute_classifier_accuracy(medians, direction.target)
            | evaluation_set.compute_source_retrieval(medians, direction.source)
        )
        if system.has_outcome_range:
            retrieval = evaluation_set.compute_source_retrieval(samples, direction.source)
            scores["own_source_sample"] = retrieval["own_source"]
            scores |= self._score_source_check(model, direction)
        return scores

    def score_accuracy(self, system: EvaluatedSystem, direction: DomainPair) -> Scores:
        """Compute only the metrics against ground truth, which need no classifier."""
        rows = self.evaluation_set.select_rows("test", direction.source).tolist()
        return pool_scores(
            self._score_against_truth(system.model, row, result)
            for batch in self.iterate_batches(system, rows, direction.target, InferenceRequest())
            for row, result in batch.items()
        )

    def iterate_batches(
        self, system: EvaluatedSystem, rows: Sequence[int], target: str, request: InferenceRequest
    ) -> Iterator[dict[int, InferenceResult]]:
        """Translate `rows` to the domain `target`. Yield the results by row, in their order."""
        for batch_rows in batched(rows, INFERENCE_BATCH_SIZE, strict=False):
            rows_by_direction = defaultdict(list)
            results: dict[int, InferenceResult] = {}
            for row in batch_rows:  # An age model has one direction per source age.
                direction = self.evaluation_set.resolve_direction(system.model, row, target)
                rows_by_direction[direction].append(row)
            for direction, group in rows_by_direction.items():
                teeth = [self._align_scan(system.model, row) for row in group]
                group_results = inference.run_inference(system, teeth, direction, request)
                results.update(zip(group, group_results, strict=True))
            yield {row: results[row] for row in batch_rows}

    def _score_against_truth(self, model: Model, row: int, result: InferenceResult) -> Scores:
        if not self.evaluation_set.options.ground_truth_directory:
            return {}
        ground_truth = self.load_ground_truth(row)
        scores = ground_truth.score_vertices(result.translation.vertices)
        if result.prediction and not ground_truth.surface.is_cloud:
            change = result.prediction.measure_outcome(result.translation)
            low_mm3, high_mm3 = change.volume_low_mm3, change.volume_high_mm3
            assert low_mm3 is not None and high_mm3 is not None
            true_mm3 = ground_truth.measure_volume_change_mm3(result.tooth, model.template)
            scores["interval_coverage"] = create_mean_samples(low_mm3 <= true_mm3 <= high_mm3)
            scores["interval_width_mm3"] = create_mean_samples(high_mm3 - low_mm3)
        return scores

    @torch.inference_mode()
    def _score_source_check(self, model: Model, direction: DomainPair) -> Scores:
        """Score which test teeth `translate` rejects in `direction` if it infers the source."""
        if model.age_range or len(model.domains) > 2:  # These models require `--from`.
            return {}
        indices, scores = model.resolve_direction(direction.target), {}
        for name, domain in (("source", direction.source), ("target", direction.target)):
            rows, flags = self.evaluation_set.select_rows("test", domain).tolist(), []
            for batch_rows in batched(rows, INFERENCE_BATCH_SIZE, strict=False):
                crowns = [self._align_scan(model, row).crown for row in batch_rows]
                latents = model.pipeline.encode_crowns(model.collate_crowns(crowns))
                mismatches = model.pipeline.translator.find_domain_mismatches(latents, *indices)
                flags += mismatches.tolist()
            scores[f"rejected_{name}"] = create_mean_samples(flags)
        return scores

    def _align_scan(self, model: Model, row: int) -> AlignedScan:
        point_count = max(EVALUATION_POINT_COUNT, model.pipeline.autoencoder.encoder_point_count)
        key = (row, point_count, model.metadata.cohort.fingerprint)
        aligned_scan = self._aligned_scans.get(key) or inference.align_test_scan(
            self.evaluation_set, model, row
        )
        if len(self._aligned_scans) < _MAX_CACHED_TEETH:
            self._aligned_scans[key] = aligned_scan
        return aligned_scan

    def _read_ground_truth(self, row: int) -> GroundTruth:
        dataset = self.evaluation_set.dataset
        directory = self.evaluation_set.options.ground_truth_directory
        assert directory
        return GroundTruth.from_file(
            dataset.load_test_scan(row), directory / dataset.teeth[row].file
        )
