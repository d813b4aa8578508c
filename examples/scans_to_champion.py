"""From scans to a served champion: prepare, sweep, register, serve and request.

    python examples/scans_to_champion.py
    python examples/scans_to_champion.py --scans DIR --manifest FILE

Without --scans, it simulates teeth. Runs and versions go to MLFLOW_TRACKING_URI, or else to
raydent's local store. The same command resumes an interrupted sweep.
"""

import argparse
import csv
from pathlib import Path

import raydent

parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("--scans", type=Path, help="a directory of scans")
parser.add_argument("--manifest", type=Path, help="their ages or groups")
parser.add_argument("--out", type=Path, default=Path("raydent-example"))
parser.add_argument("--name", default="example", help="of the registered model")
parser.add_argument("--trials", type=int, default=4)
parser.add_argument("--config", type=Path, default=Path(__file__).with_name("short_training.yaml"))
parser.add_argument("--port", type=int, default=8000)
arguments = parser.parse_args()
if bool(arguments.scans) != bool(arguments.manifest):
    parser.error("--scans and --manifest must be given together")

# 1. Scans to a dataset.
scans, manifest = arguments.scans, arguments.manifest
if scans is None:
    cohort = raydent.simulate_teeth(arguments.out / "simulated", teeth=300)
    scans, manifest = cohort.scans, cohort.manifest
dataset = raydent.prepare_dataset(scans, manifest, arguments.out / "dataset")
print(f"Teeth per domain: {dataset.domain_counts}; {len(dataset.rejected)} rejected")

# 2. A sweep, which keeps its best trial's model.
sweep = raydent.run_sweep(
    "diffusion",
    dataset,
    arguments.out / "sweep",
    trials=arguments.trials,
    preset="quick",
    config=arguments.config,
)
print(f"Trial {sweep.best_trial.id} is the best; its model is in {sweep.best_model}")

# 3. A new version, which becomes the champion only if it beats the current one.
registration = raydent.register_model(sweep.best_model, arguments.name, if_better=True)
print(registration.comparison or "There was no champion to compare with")
print(f"{registration.uri} {'is' if registration.is_promoted else 'is not'} the champion")

# 4. A request to the champion, with a tooth that it was not trained on.
champion_uri = f"models:/{arguments.name}@champion"
with raydent.serve_model(champion_uri, port=arguments.port) as url:
    client = raydent.Client(url)
    model_info = client.fetch_model_info()
    source, *_, target = model_info["domains"]
    with Path(dataset, "teeth.csv").open(encoding="utf-8-sig") as table:
        test_file = next(
            row["file"]
            for row in csv.DictReader(table)
            if (row["split"], row["domain"], row["left_out"]) == ("test", source, "")
        )
    prediction = client.predict_change(scans / test_file, to=target, source=source)
print(f"{test_file}, {source} to {target}: {prediction.volume_change_mm3:+.1f} mm³")
print(*model_info["notices"], sep="\n")

# 5. From the response back to the trial. Registering an existing version only looks it up.
served = raydent.register_model(f"models:/{prediction.model_version}", arguments.name)
print(f"Version {prediction.model_version} answered: trial {served.trial_id}, run {served.run_id}")
