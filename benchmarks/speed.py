"""Time every feature through every interface: python benchmarks/speed.py [PART...] [--teeth N]

The parts are `peers`, `sizes`, `cohorts`, `commands`, `gpu` and `gpu_steps`; by default, all of
them. Needs Linux, the `dev` extra and `.ci/pytorch3d`.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from speed_cohorts import benchmark_cohorts, benchmark_commands
from speed_gpu import benchmark_gpu
from speed_gpu_steps import time_gpu_steps
from speed_peers import benchmark_peers
from speed_sizes import benchmark_sizes

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--teeth", type=int, default=15_000, help="In the largest cohort.")
    parser.add_argument("--keep", type=Path, help="Cache directory for generated cohorts.")
    options = parser.parse_args()
    parts = {
        "cohorts": partial(benchmark_cohorts, max_tooth_count=options.teeth),
        "sizes": benchmark_sizes,
        "peers": benchmark_peers,
        "commands": benchmark_commands,
        "gpu": benchmark_gpu,
        "gpu_steps": time_gpu_steps,
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown PART: {', '.join(unknown)}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for name in options.parts or parts:
            parts[name]((options.keep or Path(temporary_directory)).resolve())
