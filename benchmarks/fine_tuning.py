"""What `train --init-from` gains on a small cohort, beside training from scratch.

python benchmarks/fine_tuning.py SOURCE_DIR WORK_DIR attachment|chip|... [--teeth N] [--steps N]

SOURCE_DIR is the directory that changes.py wrote for that change. Its `grid` model is fine-tuned on
new simulated teeth, and every model is scored on the test teeth of SOURCE_DIR, which none has seen.
"""

import argparse
from pathlib import Path

from accuracy import print_scores
from changes import score_systems

from raydent.data.dataset import Dataset
from raydent.data.prepare import prepare_dataset
from raydent.data.simulate import simulate_cohort
from raydent.evaluation.systems import create_trained_system
from raydent.model.model import Model
from raydent.model.pretrained import PretrainedModel
from raydent.model.serialization import create_model_metadata
from raydent.storage import open_blob_store
from raydent.teeth.simulator.alterations import ALTERATIONS
from raydent.training.config import apply_overrides, load_settings
from raydent.training.recipe import train_model
from raydent.training.reporter import LocalReporter, ProgressEvent
from raydent.training.stage_runner import StageRunner

COHORT_SEED = 1000  # Not a seed of changes.py, so the teeth are new.


def print_event(event: ProgressEvent) -> None:
    if event.notice or event.losses:
        print(event.notice or f"{event.stage}, step {event.step}: {event.losses}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source_directory", type=Path)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("change", choices=ALTERATIONS)
    parser.add_argument("--teeth", type=int, default=200)
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    directory, source_directory = arguments.work_directory, arguments.source_directory
    if not (directory / "dataset").exists():
        cohort = directory / "cohort"
        simulate_cohort(cohort, arguments.teeth, COHORT_SEED, change=arguments.change)
        prepare_dataset(cohort / "scans", cohort / "manifest.csv", directory / "dataset")
    dataset = Dataset(directory / "dataset")
    source = PretrainedModel.load(str(source_directory / "grid"))
    schedule = {"training": {"steps": arguments.steps, "validate_every": 50}}
    settings = apply_overrides(
        load_settings("quick", None, source.metadata.settings), {"grid": schedule, "unet": schedule}
    )
    runner = StageRunner(open_blob_store(directory / "store"), reporter=LocalReporter(print_event))
    models = {"source": Model(source.metadata, source.pipeline)}
    for name, initial_model in (("fine-tuned", source), ("from scratch", None)):
        pipeline = train_model(runner, dataset, settings, source=initial_model).eval()
        models[name] = Model(create_model_metadata(dataset, settings), pipeline)
    test_dataset, truth = Dataset(source_directory / "dataset"), source_directory / "cohort/truth"
    for name, model in models.items():  # Separately, because each has its own template.
        print_scores(list(score_systems(test_dataset, [create_trained_system(name, model)], truth)))


if __name__ == "__main__":
    main()
