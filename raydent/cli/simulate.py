from typing import Annotated

from typer import Option

from raydent.cli.options import OutputDirectoryOption


def run_simulate(
    output_directory: OutputDirectoryOption,
    tooth_count: Annotated[
        int, Option("--teeth", min=1, help="In all: half young, half old.")
    ] = 1000,
    seed: Annotated[int, Option("--seed", min=0, help="Another seed gives other people.")] = 0,
    all_ages: Annotated[bool, Option("--all-ages", help="Every age from 14 to 89.")] = False,
    truth_ages: Annotated[
        str,
        Option(
            "--truth-ages",
            metavar="AGES",
            help="Such as 45,80: also write truth-45/ and truth-80/.",
        ),
    ] = "",
    filling_fraction: Annotated[
        float, Option("--fillings", min=0, max=1, help="The fraction of old teeth filled.")
    ] = 0,
    crown_fraction: Annotated[
        float, Option("--crowns", min=0, max=1, help="The fraction of old teeth crowned.")
    ] = 0,
    change: Annotated[
        str | None,
        Option(
            "--change",
            metavar="NAME",
            help="Instead of even wear: attachment, chip, erosion, facet or wall.",
        ),
    ] = None,
    tooth: Annotated[
        str, Option("--tooth", metavar="FDI", help="16, or an incisor or canine such as 11.")
    ] = "16",
) -> None:
    """Make teeth of known wear. They come with a manifest and their ground truth."""
    from raydent.api.simulate import simulate_teeth
    from raydent.progress import print_message

    cohort = simulate_teeth(
        output_directory,
        teeth=tooth_count,
        seed=seed,
        all_ages=all_ages,
        truth_ages=[age for age in truth_ages.split(",") if age],
        fillings=filling_fraction,
        crowns=crown_fraction,
        change=change,
        tooth=tooth,
    )
    print_message(f"Wrote {cohort.scans}, {cohort.manifest} and {cohort.truth}")
