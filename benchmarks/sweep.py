"""What a sweep from poor settings gains on test teeth, and how much compute early stopping saves.

python benchmarks/sweep.py WORK_DIR [--scale FRACTION] [--trials N] [--run-to-end]

The task is to remove an attachment, on 1,000 simulated teeth under the `quick` preset. The sweep is
the built-in `diffusion`. It uses a GPU if there is one. A repeated command resumes in WORK_DIR, but
then omits the compute of the rungs that were interrupted.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # Idle threads spin, which counts as CPU time.

import argparse
import shutil
import time
from pathlib import Path

import torch
from changes import SCORED_TEETH_PER_DOMAIN, score_tooth

import raydent
from raydent.data.dataset import Dataset
from raydent.evaluation.confidence_intervals import Samples, estimate_interval
from raydent.evaluation.ground_truth import GroundTruth
from raydent.evaluation.simulated_tasks import TASK_DIRECTIONS, TaskCohort, prepare_task_cohort
from raydent.evaluation.systems import create_trained_system
from raydent.model.model import Model
from raydent.model.serialization import create_model_metadata
from raydent.model.settings import ModelSettings
from raydent.storage.blob_store import LocalBlobStore
from raydent.training.config import apply_overrides, load_settings
from raydent.training.process_group import DistributedContext
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner
from raydent.tuning.results import SweepResult, format_config_yaml
from raydent.tuning.trial_runner import TrialRunner
from raydent.tuning.trial_store import RungResult, TrialRecord

TASK = "attachment"
POOR_OVERRIDES = {"width": 8, "augmentation": 1, "training": {"learning_rate": 0.0001}}


def scale_steps(settings: ModelSettings, scale: float) -> ModelSettings:
    """Multiply the steps and the validation interval of both networks by `scale`."""
    overrides = {
        block: {
            "training": {
                key: max(1, round(scale * getattr(getattr(settings, block).training, key)))
                for key in ("steps", "validate_every")
            }
        }
        for block in ("grid", "unet")
    }
    return apply_overrides(settings, overrides)


def score_test_teeth(task: TaskCohort, models: dict[str, Model]) -> dict[str, Samples]:
    """Return each model's error on changed vertices, where doing nothing scores 1."""
    dataset, domain = task.dataset, TASK_DIRECTIONS[TASK].source
    samples: dict[str, Samples] = {name: [] for name in models}
    for row in dataset.get_rows("test", domain)[:SCORED_TEETH_PER_DOMAIN]:
        scan, record = dataset.load_test_scan(row), dataset.teeth[row]
        truth = GroundTruth.from_file(scan, task.ground_truth_directory / record.file)
        tooth = next(iter(models.values())).align_scan(scan, record.side)
        for name, model in models.items():
            system, source = create_trained_system(name, model), model.domains.index(domain)
            samples[name] += score_tooth(system, tooth, source, truth)["error"]
    return samples


def estimate_full_cpu_s(trial: TrialRecord, step_count: int) -> float:
    """Return the CPU time of one initialization, one scoring and `step_count` steps of `trial`."""
    first_rung = trial.rungs[0]
    step_cpu_s = sum(r.step_cpu_s for r in trial.rungs) / sum(r.steps for r in trial.rungs)
    return first_rung.cpu_s - first_rung.step_cpu_s + step_count * step_cpu_s


def run_trial_to_end(
    runner: StageRunner, dataset: Dataset, result: SweepResult, trial: TrialRecord
) -> RungResult:
    """Train `trial` from its first step to its last, and score it once."""
    rung = TrialRunner(dataset, result.sweep_settings).run_trial_rung(
        runner, trial.model_copy(update={"rungs": []}), fraction=1
    )
    for name in runner.cache.find_names("trial-*"):
        runner.cache.remove_blob(name)
    return rung


def print_compute(result: SweepResult, full_cpu_s: float, method: str) -> None:
    trials, step_count = result.scored_trials, result.sweep_settings.base.unet.training.steps
    rungs = [rung for trial in trials for rung in trial.rungs]
    finished_count = sum(trial.state == "finished" for trial in trials)
    print(f"{len(trials)} trials of {step_count} steps were scored, and {finished_count} finished")
    for label, used, total in (
        ("Steps", sum(rung.steps for rung in rungs), len(trials) * step_count),
        (f"CPU seconds ({method} total)", sum(rung.cpu_s for rung in rungs), full_cpu_s),
    ):
        print(f"{label}: {used:.0f} of {total:.0f} to the end, a fraction of {used / total:.2f}")


def print_test_errors(samples: dict[str, Samples]) -> None:
    estimates = {name: estimate_interval(values) for name, values in samples.items()}
    print(f"Test error on {len(samples['Default'])} teeth, where doing nothing scores 1:")
    for name, estimate in estimates.items():
        print("{:14} {value:.4f} ({low:.4f} to {high:.4f})".format(name, **estimate))
    paired_samples = [
        (sweep[0], default[0])
        for sweep, default in zip(samples["Sweep"], samples["Default"], strict=True)
    ]
    ratio = estimate_interval(paired_samples)
    print("Sweep / Default {value:.3f} ({low:.3f} to {high:.3f})".format(**ratio))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--scale", type=float, default=1, help="A factor on all step counts.")
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument(
        "--run-to-end",
        action="store_true",
        help="Measure the CPU time of all trials to the end, instead of extrapolating it.",
    )
    arguments, start_time = parser.parse_args(), time.monotonic()
    directory = arguments.work_directory.resolve() / f"scale-{arguments.scale:g}"
    directory.mkdir(parents=True, exist_ok=True)
    os.environ["RAYDENT_HOME"] = str(directory)  # For MLflow's store.
    task = prepare_task_cohort(TASK, arguments.work_directory)
    default = scale_steps(load_settings("quick"), arguments.scale)
    poor = apply_overrides(default, {"unet": POOR_OVERRIDES})
    # Only ASHA stops a trial, so the steps of every trial to the end are known exactly.
    trial_settings = apply_overrides(poor, {"unet": {"training": {"patience": 0}}})
    (config := directory / "poor.yaml").write_text(format_config_yaml(trial_settings))
    result = raydent.run_sweep(
        "diffusion",
        task.dataset.path,
        directory / "sweep",
        trials=arguments.trials,
        preset="quick",
        config=config,
    )
    print(f"Best: trial {result.best_trial.id}, {result.best_trial.point}", flush=True)

    cache = LocalBlobStore(directory / "cache")
    cache.path.mkdir(exist_ok=True)
    for path in directory.glob("sweep/state/*.done"):  # All models share the sweep's autoencoder.
        shutil.copy(path, cache.path)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    runner, dataset = StageRunner(cache, DistributedContext(device=device)), task.dataset
    trials, step_count = result.scored_trials, default.unet.training.steps
    if arguments.run_to_end:
        rungs = [run_trial_to_end(runner, dataset, result, trial) for trial in trials]
        print_compute(result, sum(rung.cpu_s for rung in rungs), "measured")
    else:
        full_cpu_s = sum(estimate_full_cpu_s(trial, step_count) for trial in trials)
        print_compute(result, full_cpu_s, "extrapolated")

    def train_reference_model(settings: ModelSettings) -> Model:
        pipeline = train_model(runner, dataset, settings).eval().cpu()
        return Model(create_model_metadata(dataset, settings), pipeline)

    models = {
        "Poor settings": train_reference_model(poor),
        "Sweep": raydent.load(result.best_model, "cpu"),
        "Default": train_reference_model(default),
    }
    print_test_errors(score_test_teeth(task, models))
    print(f"Elapsed: {time.monotonic() - start_time:.0f} s on {device.type}")


if __name__ == "__main__":
    main()
