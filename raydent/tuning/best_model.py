"""Build the best trial's model from the weights with which it was scored."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from raydent.data.dataset import Dataset
from raydent.distributed.launch import launch_training
from raydent.errors import RaydentError
from raydent.model.model import Model
from raydent.model.serialization import create_model_metadata
from raydent.progress import print_message
from raydent.storage.blob_store import Store
from raydent.training.checkpoint import deserialize_state
from raydent.training.recipe import build_stages, create_pipeline
from raydent.training.reporter import ProgressEvent
from raydent.training.stage_runner import StageRunner
from raydent.tuning.search_space import SweepSettings
from raydent.tuning.trial_runner import TrialRunner
from raydent.tuning.trial_store import TrialRecord, remove_checkpoints
from raydent.tuning.trial_weights import format_weights_name


def build_trial_model(
    dataset: Dataset,
    sweep_settings: SweepSettings,
    store: Store,
    trial: TrialRecord,
    on_event: Callable[[ProgressEvent], None],
) -> Model:
    """Return the model of `trial` at its last rung, from its weights in `store`.

    Ray starts only to train what `store` lacks: the translator after a sweep of the autoencoder,
    or a trial whose weights were not kept. Raises `RaydentError` if that training fails.
    """
    weights_name = format_weights_name(trial.number, len(trial.rungs))
    states = deserialize_state(store.read_blob(weights_name)) or {}
    if "" not in states:
        print_message(
            f"Training a translator on the autoencoder of trial {trial.id}"
            if states
            else f"{store} has no intact weights of trial {trial.id}; training it again"
        )
        job = partial(_train_missing_weights, sweep_settings, trial)
        launch_training(job, dataset, store, weights_name.replace(".", "-"), 1, on_event)
        if trial.is_terminated:
            remove_checkpoints(store, trial.number)
        states = deserialize_state(store.read_blob(weights_name)) or {}
    if "" not in states:
        raise RaydentError(f"{store}/{weights_name}: is missing or damaged; repeat the command")
    settings = sweep_settings.build_settings(trial.point)
    pipeline = create_pipeline(dataset, settings)
    pipeline.load_state_dict(states[""])
    return Model(create_model_metadata(dataset, settings), pipeline.eval())


def _train_missing_weights(
    sweep_settings: SweepSettings, trial: TrialRecord, runner: StageRunner, dataset: Dataset
) -> None:
    weights_name = format_weights_name(trial.number, len(trial.rungs))
    if runner.read_state(weights_name) is None:
        previous_record = trial.model_copy(update={"rungs": trial.rungs[:-1]})
        TrialRunner(dataset, sweep_settings).run_trial_rung(runner, previous_record)
    if "autoencoder" not in (states := runner.read_state(weights_name) or {}):
        return
    settings = sweep_settings.build_settings(trial.point)
    pipeline = create_pipeline(dataset, settings)
    pipeline.autoencoder.eval().load_state_dict(states["autoencoder"])
    stage = build_stages(dataset, settings)[-1]
    # The autoencoder may have taken only a fraction of its steps, which the key must reflect.
    stage = replace(stage, inputs=f"{stage.key} {weights_name}")
    runner.run_stage(stage, pipeline)
    runner.write_state(weights_name, {"": pipeline.state_dict()})
    runner.cache.remove_blob(stage.weights_name)
