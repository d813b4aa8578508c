from typing import Annotated

from typer import Argument, Option

from raydent.errors import RaydentError


def run_register(
    model_location: Annotated[
        str,
        Argument(
            help="A model's or a sweep's directory, s3://..., runs:/ID/model or models:/...",
            metavar="MODEL",
        ),
    ],
    name: Annotated[
        str, Option("--name", help="The registered model to add a version to, such as molars.")
    ],
    alias: Annotated[
        str | None, Option("--alias", help="Point this alias, such as champion, at the version.")
    ] = None,
    if_better: Annotated[
        bool,
        Option(
            "--if-better",
            help="Move the alias, by default champion, only if this model scores better.",
        ),
    ] = False,
    dataset_location: Annotated[
        str | None,
        Option(
            "--dataset",
            metavar="DATASET",
            help="Whose validation teeth --if-better uses. By default, this model's own.",
        ),
    ] = None,
    description: Annotated[
        str | None, Option("--description", help="The version's description.")
    ] = None,
    tag_options: Annotated[
        list[str] | None,
        Option("--tag", metavar="KEY=VALUE", help="A tag of the version. May be repeated."),
    ] = None,
) -> None:
    """Put a model in MLflow's registry. Then models:/NAME@ALIAS works as MODEL."""
    tags = dict(map(_parse_tag, tag_options or ()))

    from raydent.api.register import register_model
    from raydent.progress import print_message
    from raydent.tracking.mlflow_client import describe_store_location

    result = register_model(
        model_location,
        name,
        alias=alias,
        if_better=if_better,
        dataset=dataset_location,
        description=description,
        tags=tags,
    )
    alias_uri = f"models:/{name}@{result.alias}"
    if result.comparison:
        print_message(str(result.comparison))
        if not result.is_promoted:
            print_message(f"{alias_uri} remains {result.comparison.current_uri}")
    elif if_better:
        print_message(f"{alias_uri} named no version, so there was nothing to compare")
    alias_suffix = f" and {alias_uri}" if result.is_promoted else ""
    trial_suffix = f", trial {result.trial_id} of its sweep" if result.trial_id else ""
    print_message(f"The model's MLflow run is {result.run_id}{trial_suffix}")
    print_message(f"The model is {result.uri}{alias_suffix}, in {describe_store_location()}")


def _parse_tag(option: str) -> tuple[str, str]:
    key, separator, value = option.partition("=")
    if not key or not separator:
        raise RaydentError(f"--tag {option}: write KEY=VALUE")
    return key, value
