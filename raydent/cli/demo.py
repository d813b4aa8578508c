from pathlib import Path

from raydent.cli.options import OutputDirectoryOption


def run_demo(output_directory: OutputDirectoryOption = Path("raydent-demo")) -> None:
    """Try it all on simulated teeth. This trains, translates unseen ones and writes a report."""
    from raydent.api import demo
    from raydent.progress import print_message

    print_message(f"Open {demo.run_demo(output_directory).evaluation.report_path}")
