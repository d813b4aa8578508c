from typing import Annotated

from typer import Argument, Exit, Option

from raydent.cli.options import BatchWorkerCountOption, ModelArgument, OutputLocationOption


def run_translate(
    model_location: ModelArgument,
    scans: Annotated[
        list[str], Argument(help="Teeth or labelled jaws, or directories or S3 prefixes of them.")
    ],
    output_location: OutputLocationOption,
    target: Annotated[
        str | None, Option("--to", metavar="DOMAIN|AGE", help="Such as old, young or 55.")
    ] = None,
    source: Annotated[
        str | None,
        Option(
            "--from",
            metavar="DOMAIN|AGE",
            help="Needed with ages, or over two domains. Without it, a tooth that is "
            "classified as the target domain is rejected.",
        ),
    ] = None,
    manifest: Annotated[
        str | None,
        Option("--manifest", metavar="FILE", help="Gives each scan's age or group, and tooth."),
    ] = None,
    years: Annotated[
        float | None,
        Option("--years", metavar="N", help="Instead of --to: each scan's age plus N."),
    ] = None,
    sample_count: Annotated[
        int | None,
        Option("--samples", metavar="N", help="Also write N plausible outcomes; at most 100."),
    ] = None,
    seed: Annotated[int, Option("--seed", min=0, help="Selects the draws of --samples.")] = 0,
    tooth: Annotated[
        str | None,
        Option("--tooth", metavar="FDI", help="A single tooth's number, or the tooth in each jaw."),
    ] = None,
    device: Annotated[
        str, Option("--device", help="Where the networks run: cpu, cuda or cuda:N.")
    ] = "cpu",
    worker_count: BatchWorkerCountOption = None,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Replace earlier outputs of other scans, models or directions."),
    ] = False,
) -> None:
    """Age or de-age scans, keeping their format and coordinates."""
    from raydent.api.translate import translate_scans
    from raydent.model.change_table import CHANGES_FILE_NAME, REJECTED_FILE_NAME
    from raydent.progress import print_message

    result = translate_scans(
        model_location,
        scans,
        output_location,
        to=target,
        source=source,
        manifest=manifest,
        years=years,
        samples=sample_count,
        seed=seed,
        tooth=tooth,
        device=device,
        workers=worker_count,
        overwrite=overwrite,
    )
    rows, rejections = result.changes, result.rejected
    directory = output_location.rstrip("/")
    for rejection in rejections:
        print_message(f"Rejected {rejection.path}: {rejection.reason}")
    if rows:
        print_message(
            f"Translated {len(rows)} of {len(rows) + len(rejections)} teeth; "
            f"see {directory}/{CHANGES_FILE_NAME}"
        )
        if unchanged_count := sum(row["from"] == row["to"] for row in rows):
            print_message(f"Unchanged, because the source is the target: {unchanged_count}")
        for notice in result.notices:
            print_message(notice)
    if rejections:
        print_message(f"The rejections are listed in {directory}/{REJECTED_FILE_NAME}")
        raise Exit(1)
