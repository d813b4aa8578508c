"""Benchmark the endpoint: python benchmarks/serving.py speed|soak MODEL SCANS

MODEL translates to `old`, and SCANS is a directory of about 1,000 PLY teeth, such as `raydent demo`
generates. The load generator runs on the server's cores.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import trimesh
from serving_load import RequestResult, encode_form, run_closed_loop, run_open_loop, run_server

import raydent
from raydent.geometry.mesh_io import serialize_ply
from raydent.geometry.surface import Surface
from raydent.model.serialization import ModelMetadata, build_untrained_pipeline, write_model
from raydent.training.config import load_settings

CLIENT_COUNT = 16
SERVE_ARGUMENTS = ("-m", "raydent", "serve")


def compute_request_rate(results: list[RequestResult]) -> float:
    """Return requests per second. Exits if any request failed."""
    if error_counts := Counter(result.status for result in results if result.status != 200):
        raise SystemExit(f"requests failed: {dict(error_counts)}")
    return len(results) / (
        max(result.end_time for result in results) - min(result.start_time for result in results)
    )


def compute_percentiles_ms(seconds: list[float]) -> np.ndarray:
    """Return the p50 and p99 of the durations `seconds`."""
    return 1000 * np.percentile(seconds, [50, 99])


def measure_command_line_rates(model: str, scans: list[Path]) -> tuple[float, float]:
    """Return scans per second: including start-up, and marginal."""

    def time_command(paths: list[Path]) -> float:
        with tempfile.TemporaryDirectory() as output_directory:
            command = [sys.executable, "-m", "raydent", "translate", model, *paths]
            start_time = time.perf_counter()
            subprocess.run(
                [*command, "--from", "young", "--to", "old", "--out", output_directory],
                check=True,
                capture_output=True,
            )
            return time.perf_counter() - start_time

    subset = scans[: len(scans) // 4]
    subset_s, total_s = time_command(subset), time_command(scans)
    return len(scans) / total_s, (len(scans) - len(subset)) / (total_s - subset_s)


def measure_in_process_latency_ms(model: str, scans: list[Path]) -> np.ndarray:
    """Return the p50 and p99 of `Model.translate`, after 10 warm-up calls."""
    loaded_model, seconds = raydent.load(model), []
    for mesh in (trimesh.load_mesh(path, process=False) for path in scans[:210]):
        start_time = time.perf_counter()
        loaded_model.translate(mesh, to="old", source="young")
        seconds.append(time.perf_counter() - start_time)
    return compute_percentiles_ms(seconds[10:])


def measure_server(
    command: tuple, uploads: list[bytes], seconds: float
) -> tuple[float, np.ndarray]:
    """Return requests per second with CLIENT_COUNT clients, and latencies in ms with one."""
    with run_server(*command) as server:
        run_closed_loop(server.url, uploads, CLIENT_COUNT, seconds / 5)
        sequential_results = run_closed_loop(server.url, uploads, 1, seconds)
        compute_request_rate(sequential_results)
        concurrent_results = run_closed_loop(server.url, uploads, CLIENT_COUNT, seconds)
    return compute_request_rate(concurrent_results), compute_percentiles_ms(
        [result.end_time - result.start_time for result in sequential_results]
    )


def measure_paper_rate(reference_model: str, uploads: list[bytes], seconds: float) -> float:
    """Return requests per second of an untrained `paper` model: weights do not affect speed."""
    model = raydent.load(reference_model)
    metadata = ModelMetadata(cohort=model.metadata.cohort, settings=load_settings("paper"))
    with tempfile.TemporaryDirectory() as directory:
        write_model(Path(directory), metadata, build_untrained_pipeline(metadata, model.template))
        with run_server(*SERVE_ARGUMENTS, directory, "--limit", "seconds=600") as server:
            return compute_request_rate(
                run_closed_loop(server.url, uploads, CLIENT_COUNT, 2 * seconds)
            )


def benchmark_speed(model: str, scans: list[Path], seconds: float) -> None:
    """Print the endpoint's throughput and latency beside its baselines."""
    uploads = [encode_form(path.name, path.read_bytes()) for path in scans]
    overall_rate, marginal_rate = measure_command_line_rates(model, scans)
    in_process_ms = measure_in_process_latency_ms(model, scans)
    baseline_rate, baseline_ms = measure_server(
        (Path(__file__).with_name("serving_idle.py"),), uploads, seconds
    )
    endpoint_rate, endpoint_ms = measure_server((*SERVE_ARGUMENTS, model), uploads, seconds)
    paper_rate = measure_paper_rate(model, uploads, seconds)

    print(f"{'':32}{'per second':>10}{'p50 ms':>10}{'p99 ms':>10}")
    for name, *values in [
        ("raydent translate", overall_rate),
        ("  without its start-up (A)", marginal_rate),
        ("model.translate", None, *in_process_ms),
        ("no-op pipeline (B)", baseline_rate, *baseline_ms),
        ("endpoint", endpoint_rate, *endpoint_ms),
        ("endpoint, paper preset", paper_rate),
    ]:
        print(
            f"{name:32}"
            + "".join(f"{'' if value is None else round(value, 1):>10}" for value in values)
        )
    combined_rate = 1 / (1 / marginal_rate + 1 / baseline_rate)
    added_latency_ratio = (endpoint_ms - in_process_ms)[0] / baseline_ms[0]
    print(f"Throughput against 1 / (1/A + 1/B): {endpoint_rate / combined_rate:.0%}")
    print(f"Throughput against the paper preset: {endpoint_rate / paper_rate:.1f}x")
    print(f"Added latency against the no-op pipeline's: {added_latency_ratio:.2f}x")


def build_invalid_uploads(content: bytes) -> list[bytes]:
    """Return request bodies that the server must reject, derived from the valid scan `content`."""
    sphere = trimesh.creation.icosphere(4, radius=5)
    return [
        encode_form("truncated.ply", content[: len(content) // 2]),
        encode_form("noise.stl", np.random.default_rng(0).bytes(len(content))),
        encode_form("sphere.ply", serialize_ply(Surface(sphere.vertices, sphere.faces))),
        encode_form("empty.ply", b""),
        encode_form("nan.xyz", b"nan 0 0\n" * 1000),
        encode_form("photo.png", content),
        encode_form("unfinished.ply", content)[:100],
    ]


def benchmark_soak(model: str, scans: list[Path], seconds: float) -> None:
    """Send twice the measured capacity for `seconds`, with 10% invalid uploads."""
    valid_uploads = [encode_form(path.name, path.read_bytes()) for path in scans[:280]]
    invalid_uploads = build_invalid_uploads(scans[0].read_bytes())
    uploads = [
        invalid_uploads[index // 10 % len(invalid_uploads)] if index % 10 == 0 else upload
        for index, upload in enumerate(valid_uploads)
    ]
    with run_server(*SERVE_ARGUMENTS, model) as server, ThreadPoolExecutor() as pool:
        capacity = compute_request_rate(
            run_closed_loop(server.url, valid_uploads, CLIENT_COUNT, seconds / 20)
        )
        load_future = pool.submit(run_open_loop, server.url, uploads, 2 * capacity, seconds)
        memory_samples_mb = [round(server.measure_memory_mb())]
        while not wait([load_future], seconds / 10).done:
            memory_samples_mb.append(round(server.measure_memory_mb()))
        results = load_future.result()

    print(f"Capacity {capacity:.1f} per second; {len(results)} sent in {seconds:g} s")
    for name, is_invalid in [("Valid", False), ("Invalid", True)]:
        statuses = Counter(
            result.status for result in results if (result.upload_index % 10 == 0) == is_invalid
        )
        print(f"{name} uploads: {dict(sorted(statuses.items()))}")
    volumes = defaultdict(list)
    for result in results:
        if result.status == 200:
            volumes[result.upload_index] += [
                json.loads(result.change_json)["changes"][0]["volume_change_mm3"]
            ]
    print(f"Results for one scan differ by at most {max(map(np.ptp, volumes.values())):.3f} mm³")
    for status in (200, 429):
        if latencies_s := [
            result.end_time - result.start_time for result in results if result.status == status
        ]:
            percentiles_ms = compute_percentiles_ms(latencies_s).round()
            print(f"{status} latency, p50 and p99 in ms: {percentiles_ms}")
    print(f"Memory in MB, at each tenth of the duration: {memory_samples_mb}")


if __name__ == "__main__":
    benchmarks = {
        "speed": (benchmark_speed, 10),
        "soak": (benchmark_soak, 600),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=list(benchmarks))
    parser.add_argument("model")
    parser.add_argument("scans", type=Path)
    parser.add_argument(
        "--seconds", type=float, help="duration of each load: 600 for soak, else 10"
    )
    options = parser.parse_args()
    run_benchmark, default_s = benchmarks[options.benchmark]
    run_benchmark(options.model, sorted(options.scans.glob("*.ply")), options.seconds or default_s)
