from typing import Annotated

from typer import Option

from raydent.cli.evaluate import GroundTruthOption, ToothCountOption
from raydent.cli.options import (
    ConfigOption,
    DatasetArgument,
    OutputDirectoryOption,
    PresetOption,
    StorageOption,
    WorkerCountOption,
)


def run_reproduce(
    dataset_location: DatasetArgument,
    output_directory: OutputDirectoryOption,
    preset: PresetOption = None,
    config_path: ConfigOption = None,
    ground_truth_directory: GroundTruthOption = None,
    tooth_count: ToothCountOption = None,
    worker_count: WorkerCountOption = None,
    storage: StorageOption = None,
    skip_tasks: Annotated[
        bool, Option("--skip-tasks", help="Omit the simulated attachment and chip tasks.")
    ] = False,
) -> None:
    """Run the paper's whole experiment beside raydent's default. It resumes if interrupted."""
    from raydent.api.reproduce import reproduce_paper
    from raydent.progress import print_message

    evaluation = reproduce_paper(
        dataset_location,
        output_directory,
        preset=preset,
        config=config_path,
        truth=ground_truth_directory,
        teeth=tooth_count,
        workers=worker_count,
        storage=storage,
        skip_tasks=skip_tasks,
    )
    print_message(f"Open {evaluation.report_path}")
