"""Test each size limit under memory and CPU rlimits: python benchmarks/limits.py MODEL

Files just within a limit must be translated, and those over one rejected with a one-line error.
Linux only.
"""

import argparse
import base64
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import openpyxl

from raydent.geometry.mesh_io import MAX_SCAN_BYTES, serialize_ply
from raydent.geometry.surface import Surface
from raydent.teeth.simulator import SimulatedMolar

MEMORY_LIMIT_BYTES, CPU_LIMIT_S = 4 * 2**30, 120


@cache
def generate_molar(subdivision_count: int) -> Surface:
    """About 4,700 vertices, and four times as many per subdivision."""
    import trimesh

    if subdivision_count == 0:
        return SimulatedMolar(1).generate_scan(20, ring_count=39)
    coarse = generate_molar(subdivision_count - 1)
    return Surface(*trimesh.remesh.subdivide(coarse.vertices, coarse.faces))


def format_rows(template: str, rows: np.ndarray) -> bytes:
    return (template * len(rows) % tuple(rows.ravel().tolist())).encode()


def serialize_obj(mesh: Surface) -> bytes:
    return format_rows("v %.6f %.6f %.6f\n", mesh.vertices) + format_rows(
        "f %d %d %d\n", mesh.faces + 1
    )


def serialize_stl(mesh: Surface) -> bytes:
    facets = np.zeros(len(mesh.faces), [("vectors", "<f4", (4, 3)), ("spare", "<u2")])
    facets["vectors"][:, 1:] = mesh.vertices[mesh.faces]
    return bytes(80) + len(facets).to_bytes(4, "little") + facets.tobytes()


def repeat_to_size_limit(pattern: bytes, header: bytes = b"", footer: bytes = b"") -> bytes:
    return header + pattern * ((MAX_SCAN_BYTES - 1000) // len(pattern)) + footer


def create_single_polygon_ply() -> bytes:
    corner_count = MAX_SCAN_BYTES - 1000
    header = serialize_ply(Surface.from_arrays(np.eye(3), [[0, 1, 2]]))[:-13]
    return (
        header.replace(b"uchar int", b"uint uchar")
        + corner_count.to_bytes(4, "little")
        + bytes(corner_count)
    )


def create_vtp(point_count: int, array: bytes, array_format: bytes) -> bytes:
    return (
        b'<VTKFile compressor="vtkZLibDataCompressor"><PolyData><Piece NumberOfPoints="%d">'
        b'<Points><DataArray type="Float32" format="%s">%s</DataArray></Points>'
        b"</Piece></PolyData></VTKFile>" % (point_count, array_format, array)
    )


def compress_zeros(size: int) -> bytes:
    block = zlib.compress(bytes(size))
    return base64.b64encode(np.uint32([1, size, 0, len(block)])) + base64.b64encode(block)


def create_shuffled_ply() -> bytes:
    mesh = generate_molar(3)
    return serialize_ply(Surface(np.random.default_rng(0).permutation(mesh.vertices), mesh.faces))


def write_workbook(path: Path, distant_cell: str) -> None:
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["file", "age"])
    sheet.append(["a.ply", 20])
    sheet[distant_cell] = "x"
    book.save(path)


FILES_WITHIN_LIMITS: dict[str, Callable[[], bytes]] = {
    "4.7M-vertices.ply": lambda: serialize_ply(generate_molar(5)),
    "4.7M-points.ply": lambda: serialize_ply(Surface.from_arrays(generate_molar(5).vertices)),
    "4.7M-points.xyz": lambda: format_rows("%.6f %.6f %.6f\n", generate_molar(5).vertices),
    "250MB.obj": lambda: (
        serialize_obj(generate_molar(4))
        + format_rows("vn %.9f %.9f %.9f\n", generate_molar(4).vertices) * 3
    ),
    "234MB.stl": lambda: serialize_stl(
        Surface(generate_molar(4).vertices, np.tile(generate_molar(4).faces, (2, 1)))
    ),
}
FILES_OVER_LIMITS: dict[str, Callable[[], bytes]] = {
    "257MB.stl": lambda: bytes(MAX_SCAN_BYTES + 1),
    "6M-points.xyz": lambda: b"1.5 2.5 3.5\n" * 6_000_000,
    "lines.obj": lambda: repeat_to_size_limit(b"#\n"),
    "words.xyz": lambda: repeat_to_size_limit(b"1 "),
    "comments.xyz": lambda: repeat_to_size_limit(b"# a comment..\n"),
    "corners.obj": lambda: b"v 0 0 0\nf" + b" 1" * 50_000_000,
    "polygon.ply": create_single_polygon_ply,
    "scrambled.ply": create_shuffled_ply,
    "packed.vtp": lambda: create_vtp(3, compress_zeros(MAX_SCAN_BYTES), b"binary"),
    "words.vtp": lambda: create_vtp(3, repeat_to_size_limit(b"1 "), b"ascii"),
    "tags.vtp": lambda: repeat_to_size_limit(b"<a/>", b"<VTKFile>", b"</VTKFile>"),
    "labels.obj": lambda: serialize_obj(generate_molar(0)),
}
MANIFESTS = ("rows.csv", "far-row.xlsx", "far-corner.xlsx")


def write_input_file(path: Path) -> None:
    if path.name == "rows.csv":
        path.write_bytes(repeat_to_size_limit(b"a.ply,20\n", b"file,age\n"))
    elif path.suffix == ".xlsx":
        write_workbook(path, "C1048576" if "row" in path.name else "XFD1048576")
    else:
        path.write_bytes((FILES_WITHIN_LIMITS | FILES_OVER_LIMITS)[path.name]())
    if path.stem == "labels":
        path.with_suffix(".json").write_text(json.dumps({"labels": [0] * 80_000_000}))


def run_with_resource_limits(*arguments: object) -> tuple[int, float, float, str]:
    """The exit code, the seconds, the peak MB, and the last line of stderr."""

    def set_resource_limits() -> None:
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_LIMIT_S, CPU_LIMIT_S))

    start, command = time.perf_counter(), [sys.executable, "-m", "raydent", *map(str, arguments)]
    child = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=set_resource_limits
    )
    stderr = child.stderr.read()
    _, status, usage = os.wait4(child.pid, 0)
    line = "CRASH" if "Traceback" in stderr or os.WIFSIGNALED(status) else stderr.splitlines()[-1]
    return (
        os.waitstatus_to_exitcode(status),
        time.perf_counter() - start,
        usage.ru_maxrss / 1024,
        line,
    )


def iterate_failed_cases(model: str, names: list[str]) -> Iterator[str]:
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            path, output_directory = Path(directory, name), Path(directory, "out")
            # In a subprocess, since a child's peak memory starts from its parent's.
            (writer := get_context("spawn").Process(target=write_input_file, args=[path])).start()
            writer.join()
            if name in MANIFESTS:
                result = run_with_resource_limits(
                    "prepare", directory, "--manifest", path, "--out", output_directory
                )
            else:
                result = run_with_resource_limits(
                    "translate",
                    model,
                    path,
                    "--from",
                    "young",
                    "--to",
                    "old",
                    "--out",
                    output_directory,
                )
        exit_code, seconds, peak_mb, line = result
        cause = line.partition(f"{name}: ")[2] or line if exit_code else "translated"
        print(f"{name:20}{seconds:6.1f} s {peak_mb:6.0f} MB  {cause}", flush=True)
        if exit_code != (name not in FILES_WITHIN_LIMITS) or line == "CRASH" or "memory" in line:
            yield name


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument(
        "names", nargs="*", default=[*FILES_WITHIN_LIMITS, *FILES_OVER_LIMITS, *MANIFESTS]
    )
    options = parser.parse_args()
    sys.exit(", ".join(iterate_failed_cases(options.model, options.names)) or None)
