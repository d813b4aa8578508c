from typing import Annotated

from typer import Argument, Option

from raydent.cli.options import BatchWorkerCountOption, OutputLocationOption


def run_prepare(
    scans_dir: Annotated[str, Argument(help="The directory or S3 prefix of the listed files.")],
    manifest: Annotated[
        str,
        Option(
            "--manifest", metavar="FILE", help="CSV, TSV or XLSX with `file`, and `age` or `group`."
        ),
    ],
    output_location: OutputLocationOption,
    tooth: Annotated[
        str | None,
        Option("--tooth", metavar="FDI", help="Use this tooth, on both sides. For jaws: 16."),
    ] = None,
    aligned: Annotated[bool, Option("--aligned", help="Trust the scans' common frame.")] = False,
    bands: Annotated[
        str | None,
        Option(
            "--bands",
            help="The ages of each domain: -26 is under 26, 40-55 a range, 62- over 62. By "
            "default young:-26,old:62-, or fitted to your ages if those hold too few teeth.",
        ),
    ] = None,
    worker_count: BatchWorkerCountOption = None,
) -> None:
    """Check, pose, cut and sample scans into a dataset."""
    from raydent.api.prepare import prepare_dataset
    from raydent.progress import print_message

    dataset = prepare_dataset(
        scans_dir,
        manifest,
        output_location,
        tooth=tooth,
        aligned=aligned,
        bands=bands,
        workers=worker_count,
    )
    summary = ", ".join(
        f"{count} {name or 'with no domain'}" for name, count in dataset.domain_counts.items()
    )
    print_message(f"Wrote {output_location}: {summary}; {len(dataset.rejected)} rejected")
    print_message(f"Check the worst fits in {str(output_location).rstrip('/')}/contact_sheet.png")
