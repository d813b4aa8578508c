from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from raydent.cli.options import (
    ConfigOption,
    DatasetArgument,
    OutputLocationOption,
    PresetOption,
    StorageOption,
)


def run_sweep(
    sweep_file: Annotated[
        Path, Argument(help="A YAML file, or autoencoder, diffusion, age or joint.", metavar="FILE")
    ],
    dataset_location: DatasetArgument,
    output_location: OutputLocationOption,
    trial_count: Annotated[
        int | None, Option("--trials", min=1, help="By default, as FILE says.")
    ] = None,
    preset: PresetOption = None,
    config_path: ConfigOption = None,
    worker_count: Annotated[
        int, Option("--workers", min=1, help="Ray Train workers for each trial.")
    ] = 1,
    max_concurrent_trials: Annotated[
        int | None,
        Option("--parallel", min=1, help="Trials at once. By default, what fits, up to a quarter."),
    ] = None,
    storage: StorageOption = None,
) -> None:
    """Search for the best settings, and write that model. The same command resumes a sweep."""
    from rich.console import Console

    from raydent.api import sweep
    from raydent.progress import print_message
    from raydent.tuning.results import build_leaderboard_table, list_summary_lines

    result = sweep.run_sweep(
        sweep_file,
        dataset_location,
        output_location,
        trials=trial_count,
        preset=preset,
        config=config_path,
        workers=worker_count,
        parallel=max_concurrent_trials,
        storage=storage,
    )
    Console(markup=False, highlight=False).print(build_leaderboard_table(result))
    for line in list_summary_lines(result):
        print_message(line)
