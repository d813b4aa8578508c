"""`raydent reproduce`."""

from functools import partial

from raydent.api.arguments import (
    PathArgument,
    get_display_name,
    require_integers,
    to_local_path,
    to_optional_path,
)
from raydent.data.dataset import open_dataset
from raydent.distributed.resources import select_cluster_preset
from raydent.evaluation import experiment
from raydent.evaluation.evaluation_set import EvaluationOptions
from raydent.evaluation.simulated_tasks import TASK_DIRECTIONS
from raydent.networks.registry import DEFAULT_AUTOENCODER, get_translator_block
from raydent.process_state import restore_process_state
from raydent.report.evaluation_output import EvaluationReport, publish_evaluation
from raydent.training.config import apply_overrides, load_settings
from raydent.training.yaml_loader import read_mapping


@restore_process_state()
def reproduce_paper(
    dataset: PathArgument,
    out: PathArgument,
    *,
    preset: str | None = None,
    config: PathArgument | None = None,
    truth: PathArgument | None = None,
    teeth: int | None = None,
    workers: int | None = None,
    storage: PathArgument | None = None,
    skip_tasks: bool = False,
) -> EvaluationReport:
    """Train and score the paper's systems beside the default on `dataset`, into `out`.

    The options are those of `train_model` and `evaluate_model`, and the same call resumes an
    interrupted run. `skip_tasks` omits the simulated attachment and chip tasks.
    """
    require_integers(2, teeth=teeth)
    require_integers(1, workers=workers)
    output_directory, config_path = to_local_path(out), to_optional_path(config)
    settings = load_settings(preset or select_cluster_preset(), config_path)
    # This preset selects VF-Net for `train`. Here the paper's systems have their own rows.
    if (
        preset == "paper"
        and "autoencoder" not in (read_mapping(config_path) if config_path else {})
        and get_translator_block(DEFAULT_AUTOENCODER, settings.translator)
    ):
        settings = apply_overrides(settings, {"autoencoder": DEFAULT_AUTOENCODER})
    opened_dataset = open_dataset(dataset)
    compute_results = partial(
        experiment.reproduce_paper,
        opened_dataset,
        settings,
        output_directory,
        EvaluationOptions(teeth, to_optional_path(truth)),
        workers,
        storage,
        task_names=() if skip_tasks else tuple(TASK_DIRECTIONS),
    )
    return publish_evaluation(
        compute_results, opened_dataset, output_directory, dataset_name=get_display_name(dataset)
    )
