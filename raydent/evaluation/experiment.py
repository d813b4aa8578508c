"""Evaluate one model, or reproduce the paper: train the missing stages, then score."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import torch

from raydent.data.dataset import Dataset
from raydent.errors import RaydentError
from raydent.evaluation import systems
from raydent.evaluation.evaluation_set import (
    EvaluationOptions,
    EvaluationSet,
    count_evaluated_teeth,
)
from raydent.evaluation.overlap import exclude_training_patients, list_seen_teeth
from raydent.evaluation.scoring import (
    DEFAULT_SYSTEM_NAME,
    EvaluationResults,
    score_systems,
    score_task,
)
from raydent.evaluation.simulated_tasks import TASK_DIRECTIONS, prepare_task_cohort
from raydent.evaluation.training_runs import CACHE_DIRECTORY_NAME, train_missing_stages
from raydent.model.model import Model
from raydent.model.serialization import (
    MODEL_FILES,
    create_model_metadata,
    recognize_model_files,
    write_model,
)
from raydent.model.settings import ModelSettings
from raydent.progress import print_message
from raydent.storage import Location, open_output
from raydent.storage.blob_store import LocalBlobStore
from raydent.storage.lock import acquire_lock
from raydent.storage.output import Output
from raydent.training import recipe
from raydent.training.config import apply_overrides

_TASK_DIRECTORY_NAME = ".tasks"
_PAIRINGS = {
    "LOGAN + CycleGAN": ("logan", "cyclegan"),
    "LOGAN + DDIB": ("logan", "ddib"),
    "VF-Net + CycleGAN": ("vfnet", "cyclegan"),
    "VF-Net + DDIB": ("vfnet", "ddib"),
}


def evaluate_model(
    model: Model,
    dataset: Dataset,
    output_directory: Path,
    options: EvaluationOptions,
    worker_count: int | None = None,
    *,
    training_dataset: Dataset | None = None,
    assume_unseen: bool = False,
    storage: Location | None = None,
) -> EvaluationResults:
    """Score `model` on the test patients of `dataset` that it was not trained on.

    A format-1 model does not record its training teeth. On any other dataset, it requires
    `training_dataset`, or `assume_unseen` to skip the check. Caches are written below
    `output_directory`, and checkpoints below `storage` if that is given.
    """
    if not model.age_range and model.domains != dataset.cohort.domains:
        raise RaydentError(
            f"{dataset.path}: its domains differ from the model's: {', '.join(model.domains)}"
        )
    unseen_dataset, notices = _select_unseen_teeth(model, dataset, training_dataset, assume_unseen)
    settings = model.metadata.settings
    with _lock_cache(output_directory):
        _report_tooth_count(unseen_dataset, options)
        train_missing_stages(dataset, settings, {}, output_directory, worker_count, storage)
        results = _score_trained_systems(
            unseen_dataset,
            dataset,
            settings,
            [systems.create_trained_system(DEFAULT_SYSTEM_NAME, model)],
            output_directory,
            options,
        )
    results.metrics["notices"] += notices
    results.metrics["excluded_test_teeth"] = len(unseen_dataset.get_rows("excluded"))
    return results


def _select_unseen_teeth(
    model: Model, dataset: Dataset, training_dataset: Dataset | None, assume_unseen: bool
) -> tuple[Dataset, list[str]]:
    """Return `dataset` without the model's training patients, and notices for the report."""
    seen_teeth = list_seen_teeth(model, dataset, training_dataset)
    unseen_dataset, notices = dataset, []
    if any(signatures is None for signatures, _ in seen_teeth):
        if not assume_unseen:
            raise RaydentError(
                f"{dataset.path}: the weights were trained on another dataset, and a format-1 "
                "model does not record its training teeth; pass --training-dataset DATASET, or "
                "--assume-unseen if the two share no patient"
            )
        notices.append(
            "The model's training teeth are unknown, so overlap was not checked. "
            "The results are valid only if the two datasets share no patient."
        )
    for signatures, template in seen_teeth:
        if signatures is not None:
            unseen_dataset = exclude_training_patients(unseen_dataset, signatures, template)
    if not (excluded_count := len(unseen_dataset.get_rows("excluded"))):
        if seen_teeth and not notices:
            notices.append("No test tooth matches the shape of one of the model's training teeth.")
        return unseen_dataset, notices
    notice = (
        f"Excluded {excluded_count} of {len(dataset.get_rows('test'))} test teeth: the model was "
        "trained on them, or on another tooth of the same patient."
    )
    if min(len(unseen_dataset.get_rows("test", name)) for name in dataset.cohort.domains) < 2:
        raise RaydentError(f"{dataset.path}: {notice} Fewer than 2 per domain remain.")
    print_message(notice)
    return unseen_dataset, [*notices, notice]


def _lock_cache(output_directory: Path) -> AbstractContextManager[object]:
    message = f"{output_directory}: locked by another evaluation; wait, or choose another --out"
    return acquire_lock(
        LocalBlobStore(output_directory / CACHE_DIRECTORY_NAME), message, mode=0o700
    )


def reproduce_paper(
    dataset: Dataset,
    settings: ModelSettings,
    output_directory: Path,
    options: EvaluationOptions,
    worker_count: int | None = None,
    storage: Location | None = None,
    task_names: Sequence[str] = (),
) -> EvaluationResults:
    """Train and score the model of `settings` and the paper's four pairings.

    The pairings use the paper's solver and decoder output. All are saved in `output_directory /
    "models"`. `task_names`, keys of `TASK_DIRECTIONS`, are simulated cohorts on which
    the model is also trained. Raises `RaydentError` unless `dataset` has 2 domains.
    """
    if len(dataset.cohort.domains) != 2:
        raise RaydentError(f"{dataset.path}: the paper's experiment requires exactly 2 domains")
    paper_settings = apply_overrides(settings, {"ddib": settings.plain_ddib.model_dump()})
    recipes = {DEFAULT_SYSTEM_NAME: settings} | {
        name: apply_overrides(
            paper_settings, {"autoencoder": autoencoder, "translator": translator}
        )
        for name, (autoencoder, translator) in _PAIRINGS.items()
    }

    def open_model_output(name: str) -> AbstractContextManager[Output]:
        pairing = f"{recipes[name].autoencoder}-{recipes[name].translator}"
        directory = output_directory / "models" / (name if name == DEFAULT_SYSTEM_NAME else pairing)
        return open_output(
            directory,
            "reproduce",
            sources=[dataset.path / "radii.f32"],
            recognize_outputs=partial(recognize_model_files, directory),
        )

    for name in recipes:
        with open_model_output(name) as output:
            output.require_replaceable(MODEL_FILES)
    with _lock_cache(output_directory):
        _report_tooth_count(dataset, options)
        train_missing_stages(dataset, settings, recipes, output_directory, worker_count, storage)
        trained_systems = []
        for name, model_settings in recipes.items():
            metadata = create_model_metadata(dataset, model_settings)
            pipeline = recipe.load_trained_model(
                LocalBlobStore(output_directory / CACHE_DIRECTORY_NAME), dataset, model_settings
            )
            with open_model_output(name) as output, output.stage_files() as directory:
                write_model(directory, metadata, pipeline)
            model = Model(metadata, pipeline.to(select_device()))
            trained_systems.append(
                systems.create_trained_system(
                    name, model, uses_decoder_output=name != DEFAULT_SYSTEM_NAME
                )
            )
        results = _score_trained_systems(
            dataset, dataset, settings, trained_systems, output_directory, options
        )
        for name in task_names:
            task = _run_simulated_task(
                name, settings, output_directory, options, worker_count, storage
            )
            results.metrics.setdefault("tasks", {})[name] = task.metrics
            results.task_examples[name] = task.examples
        return results


def _run_simulated_task(
    name: str,
    settings: ModelSettings,
    output_directory: Path,
    options: EvaluationOptions,
    worker_count: int | None,
    storage: Location | None,
) -> EvaluationResults:
    """Train the model of `settings` on the simulated task `name`, and score it."""
    print_message(f"Simulated task: {TASK_DIRECTIONS[name]}; --skip-tasks omits it")
    cache_directory = output_directory / CACHE_DIRECTORY_NAME
    cohort = prepare_task_cohort(name, output_directory / _TASK_DIRECTORY_NAME)
    dataset = cohort.dataset
    if settings.translator == "age":  # The tasks have no ages.
        settings = apply_overrides(settings, {"translator": "ddib"})
    train_missing_stages(dataset, None, {name: settings}, output_directory, worker_count, storage)
    pipeline = recipe.load_trained_model(LocalBlobStore(cache_directory), dataset, settings)
    model = Model(create_model_metadata(dataset, settings), pipeline.to(select_device()))
    task_options = EvaluationOptions(options.max_tooth_count, cohort.ground_truth_directory)
    evaluation_set = EvaluationSet(dataset, None, task_options)
    return score_task(evaluation_set, model, TASK_DIRECTIONS[name], cache_directory)


def select_device() -> str:
    """Return "cuda" if a GPU is available, and "cpu" otherwise."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def _report_tooth_count(dataset: Dataset, options: EvaluationOptions) -> None:
    scored_count = count_evaluated_teeth(dataset, options)
    if options.max_tooth_count is None and scored_count < (
        total_count := count_evaluated_teeth(dataset, EvaluationOptions(sys.maxsize))
    ):
        print_message(
            f"Scoring {scored_count} of {total_count} test teeth per domain, "
            "as there is no GPU; see --teeth"
        )


def _score_trained_systems(
    scored_dataset: Dataset,
    dataset: Dataset,
    settings: ModelSettings,
    trained_systems: list[systems.EvaluatedSystem],
    output_directory: Path,
    options: EvaluationOptions,
) -> EvaluationResults:
    classifier = recipe.load_trained_classifier(
        LocalBlobStore(output_directory / CACHE_DIRECTORY_NAME), dataset, settings
    )
    evaluation_set = EvaluationSet(scored_dataset, classifier.to(select_device()), options)
    return score_systems(
        evaluation_set, settings, trained_systems, output_directory / CACHE_DIRECTORY_NAME
    )
