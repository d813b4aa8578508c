from typing import Annotated

from typer import Option

from raydent.cli.options import (
    ConfigOption,
    DatasetArgument,
    OutputLocationOption,
    PresetOption,
    StorageOption,
    WorkerCountOption,
)


def run_train(
    dataset_location: DatasetArgument,
    output_location: OutputLocationOption,
    preset: PresetOption = None,
    config_path: ConfigOption = None,
    autoencoder: Annotated[
        str | None, Option("--autoencoder", help="grid (the default), vfnet, logan or a plug-in.")
    ] = None,
    translator: Annotated[
        str | None,
        Option(
            "--translator", help="ddib (the default), age, cyclegan (not with grid) or a plug-in."
        ),
    ] = None,
    init_from: Annotated[
        str | None,
        Option("--init-from", metavar="MODEL", help="Fine-tune this model, with its networks."),
    ] = None,
    worker_count: WorkerCountOption = None,
    seed: Annotated[
        int | None, Option("--seed", help="Of the initial weights and the data order.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a model at --out.")] = False,
    storage: StorageOption = None,
) -> None:
    """Train a model. The same command resumes an interrupted run."""
    from raydent.api.train import train_model
    from raydent.progress import print_message

    try:
        train_model(
            dataset_location,
            output_location,
            preset=preset,
            config=config_path,
            autoencoder=autoencoder,
            translator=translator,
            init_from=init_from,
            workers=worker_count,
            seed=seed,
            overwrite=overwrite,
            storage=storage,
        )
    except KeyboardInterrupt:
        print_message("Interrupted. The same command resumes from the last checkpoint.")
        raise
    print_message(f"The model is in {output_location}")
