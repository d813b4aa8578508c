from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from raydent.cli.options import (
    DatasetArgument,
    ModelArgument,
    OutputDirectoryOption,
    StorageOption,
    WorkerCountOption,
)

ToothCountOption = Annotated[
    int | None,
    Option("--teeth", min=2, help="Test teeth a domain. By default all, or 150 with no GPU."),
]
GroundTruthOption = Annotated[
    Path | None,
    Option(
        "--truth",
        metavar="DIR",
        help="Each scan's true other state, under its name and in its frame.",
    ),
]


def run_evaluate(
    model_location: ModelArgument,
    dataset_location: DatasetArgument,
    output_directory: OutputDirectoryOption,
    ground_truth_directory: GroundTruthOption = None,
    tooth_count: ToothCountOption = None,
    ages: Annotated[
        str,
        Option("--ages", help="For an age model: the age to aim at in each domain, such as 20,70."),
    ] = "",
    worker_count: WorkerCountOption = None,
    training_dataset: Annotated[
        str | None,
        Option(
            "--training-dataset",
            metavar="DATASET",
            help="For a format-1 model: its own dataset, to exclude overlap.",
        ),
    ] = None,
    assume_unseen: Annotated[
        bool, Option("--assume-unseen", help="For a format-1 model: skip the check for overlap.")
    ] = False,
    storage: StorageOption = None,
) -> None:
    """Score a model on unseen teeth. A report sets it beside baselines."""
    from raydent.api.evaluate import evaluate_model
    from raydent.progress import print_message

    try:
        target_ages = [float(age) for age in ages.split(",") if age]
    except ValueError:
        raise BadParameter("must be numbers, such as 20,70", param_hint="--ages") from None
    evaluation = evaluate_model(
        model_location,
        dataset_location,
        output_directory,
        truth=ground_truth_directory,
        teeth=tooth_count,
        ages=target_ages,
        workers=worker_count,
        training_dataset=training_dataset,
        assume_unseen=assume_unseen,
        storage=storage,
    )
    print_message(f"Open {evaluation.report_path}")
