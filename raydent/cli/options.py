"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

OutputDirectoryOption = Annotated[
    Path, Option("--out", help="The directory to write.", metavar="DIR")
]
# These two carry a path or a URI, for `raydent.storage`.
OutputLocationOption = Annotated[
    str, Option("--out", help="The directory to write, or s3://...", metavar="DIR")
]
DatasetArgument = Annotated[
    str, Argument(help="A directory that `prepare` wrote, or s3://...", metavar="DATASET")
]
ModelArgument = Annotated[
    str,
    Argument(
        help="A directory that `train` wrote, s3://... or models:/NAME@ALIAS.", metavar="MODEL"
    ),
]
PresetOption = Annotated[
    str | None,
    Option("--preset", help="quick, full or paper. Without a GPU: quick; with one: full."),
]
ConfigOption = Annotated[
    Path | None, Option("--config", help="A YAML file of settings that change the preset's.")
]
StorageOption = Annotated[
    str | None,
    Option(
        "--storage",
        metavar="URI",
        help="For checkpoints on a cluster: s3://... or a shared directory.",
    ),
]
BatchWorkerCountOption = Annotated[
    int | None,
    Option(
        "--workers",
        min=1,
        metavar="N",
        help="Ray Data workers, one core each. By default a cluster's cores, or no Ray.",
    ),
]
WorkerCountOption = Annotated[
    int | None,
    Option("--workers", min=1, help="Ray Train workers. By default, one a free GPU, or one."),
]
