from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from raydent.cli.options import OutputDirectoryOption


def run_compare(
    before: Annotated[Path, Argument(help="The earlier scan: a tooth, or a labelled jaw.")],
    after: Annotated[Path, Argument(help="The later scan of the same tooth, in any pose.")],
    output_directory: OutputDirectoryOption,
    tooth: Annotated[
        str | None, Option("--tooth", metavar="FDI", help="The tooth to take from a jaw.")
    ] = None,
) -> None:
    """Measure what one tooth lost between two scans. No model is needed."""
    from raydent.api.compare import compare_scans
    from raydent.progress import print_message
    from raydent.report.comparison import CHANGE_FILENAME, REPORT_FILENAME

    comparison = compare_scans(before, after, output_directory, tooth=tooth)
    for line in [
        *(f"{name}: {value}" for name, value in comparison.format_measurements().items()),
        *comparison.warnings,
    ]:
        print_message(line)
    print_message(
        f"Wrote {output_directory / CHANGE_FILENAME} and {output_directory / REPORT_FILENAME}"
    )
