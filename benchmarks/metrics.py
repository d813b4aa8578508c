"""Time raydent.metrics beside its peers, on simulated teeth: python benchmarks/metrics.py

CPU rows use one thread and CPU time. Needs the `dev` extra; `.ci/pytorch3d` adds that peer.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # before any peer starts its pool

import argparse
import runpy
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import ot
import torch
from joblib import Parallel, delayed
from pykdtree.kdtree import KDTree
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from raydent import metrics
from raydent.geometry.sampling import sample_surface_points
from raydent.metrics.point_cloud_batch import Array
from raydent.teeth.simulator import SimulatedMolar

POINT_COUNT = 2048
PYTORCH3D = runpy.run_path(str(Path(__file__).parents[1] / "tests/pytorch3d_reference.py"))


def generate_teeth(count: int, first_seed: int, point_count: int = POINT_COUNT) -> Array:
    """Different people at one age: nearest teeth are then close, and pruning is at its hardest."""
    rng = np.random.default_rng(first_seed)
    scans = (SimulatedMolar(first_seed + k).generate_scan(70, ring_count=24) for k in range(count))
    return np.stack([sample_surface_points(scan, point_count, rng) for scan in scans]).astype(
        np.float32
    )


def compute_kdtree_chamfer(a: Array, b: Array) -> float:
    return sum(KDTree(x).query(y, sqr_dists=True)[0].mean() for x, y in [(a, b), (b, a)])


def compute_pot_emd(a: Array, b: Array) -> float:
    return ot.emd2([], [], cdist(a, b), numItermax=10**8)


def compute_scipy_emd(a: Array, b: Array) -> float:
    costs = cdist(a, b)
    return costs[linear_sum_assignment(costs)].mean()


def time_per_pair(distance: Callable[..., float], a: Array, b: Array) -> tuple[float, Array]:
    """The CPU seconds per pair, one call per pair after a warm-up call, and the distances."""
    distance(a[0], b[0])
    start = time.process_time()
    values = np.array([distance(x, y) for x, y in zip(a, b, strict=True)])
    return (time.process_time() - start) / len(a), values


def print_comparison(measure: str, raydent_s: float, peer: str, peer_s: float) -> None:
    print(
        f"{measure}: {raydent_s * 1e3:.4g} ms;"
        f" {peer} {peer_s * 1e3:.4g} ms; {peer_s / raydent_s:.1f}x"
    )


def benchmark_pairs(a: Array, b: Array, sample_count: int) -> float:
    """Returns the peers' seconds for both distances of one pair."""
    raydent_s, values = time_per_pair(metrics.chamfer, a, b)
    kdtree_s, expected = time_per_pair(compute_kdtree_chamfer, a, b)
    np.testing.assert_allclose(values, expected, rtol=1e-5)
    print_comparison("Chamfer", raydent_s, "pykdtree", kdtree_s)
    a, b = a[:sample_count], b[:sample_count]
    if PYTORCH3D["PYTHON_EXECUTABLE"].exists():
        print_comparison(
            "Chamfer",
            raydent_s,
            "pytorch3d",
            PYTORCH3D["run_reference"]("time_chamfer", a=a, b=b)["seconds"],
        )

    (raydent_s, values), (pot_s, exact) = (
        time_per_pair(metrics.emd, a, b),
        time_per_pair(compute_pot_emd, a, b),
    )
    print_comparison("EMD", raydent_s, "POT", pot_s)
    print_comparison("EMD", raydent_s, "scipy", time_per_pair(compute_scipy_emd, a, b)[0])
    print(f"EMD is above exact by at most {(values / exact - 1).max():.2%}")
    a, b = a[:4], b[:4, :2001]
    print_comparison(
        "EMD, 2,048 against 2,001",
        time_per_pair(metrics.emd, a, b)[0],
        "POT",
        time_per_pair(compute_pot_emd, a, b)[0],
    )
    return kdtree_s + pot_s


def benchmark_set_scores(generated: Array, reference: Array, peer_s_per_pair: float) -> None:
    start = time.process_time()
    scores = metrics.generative(generated, reference)
    raydent_s, cloud_count = time.process_time() - start, len(generated) + len(reference)
    peer_s = peer_s_per_pair * cloud_count * (cloud_count - 1) / 2
    print(
        f"Set scores, {cloud_count} teeth: {raydent_s:.1f} s;"
        f" all pairs {peer_s:.0f} s; {peer_s / raydent_s:.0f}x"
    )
    print({name: round(value, 4) for name, value in scores.items()})
    for count in len(generated) // 2, len(generated):
        tracemalloc.start()
        metrics.generative(generated[:count], reference[:count])
        print(f"Peak memory, {2 * count} teeth: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()


def verify_against_peers(generated: Array, reference: Array) -> None:
    pooled, count = np.r_[generated, reference], len(generated)
    for metric, peer in ("cd", compute_kdtree_chamfer), ("emd", compute_pot_emd):
        exact = np.full((len(pooled), len(pooled)), np.inf)
        for i, j in zip(*np.triu_indices(len(pooled), 1), strict=True):
            exact[i, j] = exact[j, i] = peer(pooled[i], pooled[j])
        result = metrics.neighbours(generated, reference, metric)
        cross_distances, is_generated = exact[:count, count:], np.arange(len(pooled)) < count
        for nearest, block in [
            (result.generated_to_reference, cross_distances),
            (result.reference_to_generated, cross_distances.T),
            (result.within_generated, exact[:count, :count]),
            (result.within_reference, exact[count:, count:]),
        ]:
            np.testing.assert_array_equal(nearest.index, block.argmin(axis=1))
        np.testing.assert_array_equal(
            result.correct, is_generated[exact.argmin(axis=1)] == is_generated
        )
        error = result.mmd / cross_distances.min(axis=0).mean() - 1
        print(f"{metric}, {len(pooled)} teeth: the peer's neighbours and 1-NNA; MMD {error:+.2%}")


def measure_gpu_seconds(function: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    function()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def generate_gpu_teeth(count: int, first_seed: int) -> torch.Tensor:
    jobs = (
        delayed(generate_teeth)(min(50, count - k), first_seed + k) for k in range(0, count, 50)
    )
    return torch.tensor(np.concatenate(Parallel(n_jobs=-1)(jobs)), device="cuda")


def find_nearest_with_cdist(queries: torch.Tensor, candidates: torch.Tensor) -> torch.Tensor:
    """For each query, the index of the nearest candidate by Chamfer distance."""

    def compute_chamfer(cloud: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        distances = torch.cdist(cloud.expand_as(others), others)
        return distances.amin(1).square().mean(1) + distances.amin(2).square().mean(1)

    batches = candidates.split(64)
    rows = [torch.cat([compute_chamfer(query, batch) for batch in batches]) for query in queries]
    return torch.stack(rows).argmin(dim=1)


def benchmark_gpu(count: int) -> None:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    a, b = (generate_gpu_teeth(count, seed) for seed in (0, 10**6))
    queries = a[:16]  # torch.cdist takes the same time for every row of the matrix.
    # These checks also compile the kernels, before anything is timed.
    expected = find_nearest_with_cdist(queries, b).cpu().numpy()
    np.testing.assert_array_equal(metrics.nearest(queries, b, "cd").index, expected)
    on_cpu = metrics.generative(queries.cpu().numpy(), b[:16].cpu().numpy())
    for name, score in metrics.generative(queries, b[:16]).items():
        np.testing.assert_allclose(score, on_cpu[name], rtol=0.01, err_msg=name)

    raydent_s = measure_gpu_seconds(lambda: metrics.nearest(a, b, "cd")) / count**2
    peer_s = measure_gpu_seconds(lambda: find_nearest_with_cdist(queries, b)) / (
        len(queries) * count
    )
    print_comparison("Chamfer matrix, a pair", raydent_s, "torch.cdist", peer_s)
    elapsed_s = measure_gpu_seconds(lambda: metrics.generative(a, b))
    print(f"Set scores, {2 * count} teeth: {elapsed_s:.0f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--teeth", type=int, default=100, help="in each set")
    parser.add_argument("--sampled", type=int, default=20, help="pairs timed with slow peers")
    parser.add_argument("--checked", type=int, default=8, help="teeth per set solved by the peers")
    parser.add_argument("--gpu-teeth", type=int, default=1375, help="in each set, on a GPU")
    parser.add_argument("--gpu-only", action="store_true", help="skip the CPU rows")
    options = parser.parse_args()
    if not options.gpu_only:
        generated, reference = (
            generate_teeth(options.teeth, 0),
            generate_teeth(options.teeth, 10**6),
        )
        benchmark_set_scores(
            generated, reference, benchmark_pairs(generated, reference, options.sampled)
        )
        verify_against_peers(generated[: options.checked], reference[: options.checked])
    if torch.cuda.is_available():
        benchmark_gpu(options.gpu_teeth)


if __name__ == "__main__":
    main()
