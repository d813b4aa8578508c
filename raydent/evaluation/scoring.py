"""Score every system in every direction. Scores are cached, so an interrupted run resumes."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from raydent.atomic_write import write_file
from raydent.data.dataset import Dataset
from raydent.evaluation import systems
from raydent.evaluation.ablation import remove_networks
from raydent.evaluation.confidence_intervals import Scores, estimate_intervals, pool_scores
from raydent.evaluation.evaluation_set import DomainPair, EvaluationSet
from raydent.evaluation.evaluator import Evaluator
from raydent.evaluation.examples import ReportExample, select_report_examples
from raydent.evaluation.longitudinal import score_visits
from raydent.model.model import Model
from raydent.model.settings import ModelSettings
from raydent.networks.layers import hash_weights
from raydent.progress import track_progress
from raydent.records import compute_digest
from raydent.storage.blob_store import LocalBlobStore

DEFAULT_SYSTEM_NAME = "raydent"
REAL_TEETH_SYSTEM_NAME = "Real teeth"
TRUE_PAIRS_SYSTEM_NAME = "True pairs"
_CACHE_FORMAT = 2  # Increment it when the keys or the definitions of the scores change.


@dataclass(frozen=True)
class EvaluationResults:
    """Everything that a report shows."""

    metrics: dict[str, Any]  # The content of metrics.json.
    examples: list[ReportExample]
    ages: dict[str, list[float]]  # In years, of every tooth, by domain.
    # By name, for each entry of `metrics["tasks"]`.
    task_examples: dict[str, list[ReportExample]] = field(default_factory=dict)


class _ScoreCache:
    """The scores on `evaluation_set`, as files in `directory`."""

    def __init__(
        self, evaluation_set: EvaluationSet, settings: ModelSettings, directory: Path
    ) -> None:
        options, self._directory = evaluation_set.options, directory
        truth = options.ground_truth_directory
        truth_mtime_sum = sum(
            file.stat().st_mtime for file in sorted(truth.rglob("*") if truth else ())
        )
        fingerprint = evaluation_set.dataset.cohort.fingerprint
        has_classifier = (
            evaluation_set.classifier is not None
        )  # Without one, there are fewer scores.
        self._prefix = (
            version("raydent"),
            _CACHE_FORMAT,
            fingerprint,
            settings,
            options,
            truth_mtime_sum,
            has_classifier,
        )

    def load_or_compute(self, compute_scores: Callable[[], Scores], *key: object) -> Scores:
        """Return the scores stored under `key`, calling `compute_scores` if there are none."""
        path = self._directory / f"{compute_digest(repr((self._prefix, key)))}.json"
        if not path.exists():
            write_file(path, json.dumps(compute_scores()))
        return json.loads(path.read_bytes())


def score_systems(
    evaluation_set: EvaluationSet,
    settings: ModelSettings,
    trained_systems: list[systems.EvaluatedSystem],
    cache_directory: Path,
) -> EvaluationResults:
    """Score `trained_systems`, and the baselines of the first of them."""
    dataset, directions = evaluation_set.dataset, evaluation_set.directions
    evaluator, model = Evaluator(evaluation_set), trained_systems[0].model
    cache = _ScoreCache(evaluation_set, settings, cache_directory)
    all_systems = _add_baselines(trained_systems, dataset, cache_directory)
    scores, examples = _score_directions(
        evaluator, evaluator.score_system, all_systems, directions, cache
    )
    scores[REAL_TEETH_SYSTEM_NAME] = {
        str(d): cache.load_or_compute(partial(evaluator.score_real_teeth, d.target), d.target)
        for d in directions
    }
    if evaluation_set.options.ground_truth_directory:
        scores[TRUE_PAIRS_SYSTEM_NAME] = {
            str(d): cache.load_or_compute(partial(evaluator.score_true_pairs, d), d)
            for d in directions
        }
    sampling_floors = {
        name: evaluator.compute_sampling_floor(name) for name in evaluation_set.domains
    }
    metrics = {
        "test_teeth_a_domain": evaluation_set.tooth_count,
        "training_teeth": len(dataset.get_rows("train")),
        "directions": {
            str(d): {"source": d.source, "target": d.target} for d in evaluation_set.directions
        },
        "notices": _list_notices(model, dataset),
        "systems": {
            name: _summarize_scores(direction_scores) for name, direction_scores in scores.items()
        },
        # Their set metrics are those of one sample per tooth.
        "sampled_systems": [system.name for system in all_systems if system.has_outcome_range],
        "sampling_floor": _summarize_scores(sampling_floors),
        "repeat_visits": _summarize_repeat_visits(model, dataset),
        "settings": settings.model_dump(),
    }
    ages: dict[str, list[float]] = {}
    for tooth in dataset.teeth:
        if tooth.age is not None:
            ages.setdefault(tooth.domain or "no domain", []).append(tooth.age)
    return EvaluationResults(metrics, examples, ages)


def score_task(
    evaluation_set: EvaluationSet, model: Model, direction: DomainPair, cache_directory: Path
) -> EvaluationResults:
    """Score `model` and its baselines in `direction`, against the ground truth only."""
    evaluator, dataset = Evaluator(evaluation_set), evaluation_set.dataset
    trained_system = systems.create_trained_system(DEFAULT_SYSTEM_NAME, model)
    scores, examples = _score_directions(
        evaluator,
        evaluator.score_accuracy,
        _add_baselines([trained_system], dataset, cache_directory),
        [direction],
        _ScoreCache(evaluation_set, model.metadata.settings, cache_directory),
    )
    metrics = {
        "test_teeth_a_domain": evaluation_set.tooth_count,
        "training_teeth": len(dataset.get_rows("train")),
        "systems": {
            name: {str(direction): estimate_intervals(system_scores[str(direction)])}
            for name, system_scores in scores.items()
        },
    }
    return EvaluationResults(metrics, examples, {})


def _add_baselines(
    trained_systems: list[systems.EvaluatedSystem], dataset: Dataset, cache_directory: Path
) -> list[systems.EvaluatedSystem]:
    ablated = remove_networks(trained_systems[0].model, dataset, LocalBlobStore(cache_directory))
    return [*trained_systems, *systems.create_baseline_systems(ablated)]


def _score_directions(
    evaluator: Evaluator,
    score_system: Callable[[systems.EvaluatedSystem, DomainPair], Scores],
    all_systems: list[systems.EvaluatedSystem],
    directions: list[DomainPair],
    cache: _ScoreCache,
) -> tuple[dict[str, dict[str, Scores]], list[ReportExample]]:
    """Return the scores by system and direction, and the examples of the trained systems."""
    scores: dict[str, dict[str, Scores]] = {}
    examples, pairs = [], list(product(all_systems, directions))
    for system, direction in track_progress(pairs, "Scoring", len(pairs)):
        key = system.name, hash_weights(system.model.pipeline), direction
        direction_scores = cache.load_or_compute(partial(score_system, system, direction), *key)
        scores.setdefault(system.name, {})[str(direction)] = direction_scores
        if not system.is_baseline:
            examples += select_report_examples(evaluator, system, direction, direction_scores)
    return scores, examples


def _summarize_scores(scores: Mapping[str, Scores]) -> dict[str, Any]:
    groups = {**scores, "average": pool_scores(scores.values())}
    return {name: estimate_intervals(group_scores) for name, group_scores in groups.items()}


def _summarize_repeat_visits(model: Model, dataset: Dataset) -> dict[str, Any]:
    model_scores, identity_scores = score_visits(model, dataset)
    scores_by_system = {DEFAULT_SYSTEM_NAME: model_scores, "Do nothing": identity_scores}
    return {
        name: {f"{len(scores['error'])} pairs": estimate_intervals(scores)}
        for name, scores in scores_by_system.items()
        if scores
    }


def _list_notices(model: Model, dataset: Dataset) -> list[str]:
    notices = model.notices
    if model.metadata.cohort.fingerprint != dataset.cohort.fingerprint:
        # `evaluate_model` appends the result of the overlap check.
        notices.append("The model was trained on another dataset.")
    return notices
