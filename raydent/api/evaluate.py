"""`raydent evaluate`."""

from collections.abc import Sequence
from functools import partial

import raydent
from raydent.api.arguments import (
    PathArgument,
    get_display_name,
    require_integers,
    to_local_path,
    to_optional_path,
)
from raydent.data.dataset import open_dataset
from raydent.evaluation import experiment
from raydent.evaluation.evaluation_set import EvaluationOptions
from raydent.process_state import restore_process_state
from raydent.report.evaluation_output import EvaluationReport, publish_evaluation


@restore_process_state()
def evaluate_model(
    model: PathArgument,
    dataset: PathArgument,
    out: PathArgument,
    *,
    truth: PathArgument | None = None,
    teeth: int | None = None,
    ages: Sequence[float] = (),
    workers: int | None = None,
    training_dataset: PathArgument | None = None,
    assume_unseen: bool = False,
    storage: PathArgument | None = None,
) -> EvaluationReport:
    """Score `model` on the test teeth of `dataset`, beside baselines, and write a report to `out`.

    `truth` is a directory with each scan's true other state. `teeth` limits the teeth per domain.
    `ages` gives an age model's target in each domain. Raises `RaydentError` for an invalid option.
    """
    require_integers(2, teeth=teeth)
    require_integers(1, workers=workers)
    output_directory = to_local_path(out)
    options = EvaluationOptions(teeth, to_optional_path(truth), [*map(float, ages)])
    loaded_model = raydent.load(model, experiment.select_device())
    test_dataset = open_dataset(dataset)
    compute_results = partial(
        experiment.evaluate_model,
        loaded_model,
        test_dataset,
        output_directory,
        options,
        workers,
        training_dataset=open_dataset(training_dataset) if training_dataset else None,
        assume_unseen=assume_unseen,
        storage=storage,
    )
    return publish_evaluation(
        compute_results,
        test_dataset,
        output_directory,
        model_name=get_display_name(model),
        dataset_name=get_display_name(dataset),
    )
