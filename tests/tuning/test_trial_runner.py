import pytest

import raydent
from raydent.storage import open_blob_store
from raydent.training.recipe import train_model
from raydent.training.stage_runner import StageRunner
from raydent.training.validation_score import ValidationScorer
from raydent.tuning.trial_runner import TrialRunner
from raydent.tuning.trial_store import TrialRecord

TWO_RUNGS = {"rungs": 2, "reduction": 3}


def run_rungs(get_trial_runner, stage_runner, parameters, rung_count, trial_number=0):
    trial = TrialRecord(number=trial_number, point=parameters)
    for _ in range(rung_count):
        rung = get_trial_runner().run_trial_rung(stage_runner, trial)
        trial = trial.model_copy(update={"rungs": [*trial.rungs, rung]})
    return trial.rungs


@pytest.mark.parametrize("restarted", [False, True])
def test_intermediate_scoring_does_not_change_final_scores(
    make_sweep_settings, dataset, model, tmp_path, restarted
):
    sweep_settings = make_sweep_settings(
        {"grid.width": [8, 16], "unet.width": [8, 16]}, asha=TWO_RUNGS
    )
    reused_runner = TrialRunner(dataset, sweep_settings)
    get_trial_runner = (
        (lambda: TrialRunner(dataset, sweep_settings)) if restarted else (lambda: reused_runner)
    )
    first_rung, last_rung = run_rungs(
        get_trial_runner,
        StageRunner(open_blob_store(tmp_path)),
        sweep_settings.initial_parameters,
        2,
    )

    scorer, pipeline = ValidationScorer(dataset), model.pipeline
    expected_terms = scorer.score_translation_mm(scorer.build_displacement_function(model))
    expected_terms["reconstruction_mm"] = scorer.score_reconstruction_mm(
        pipeline.autoencoder, "cpu"
    )
    assert last_rung.parts == pytest.approx(expected_terms, rel=1e-6)
    assert first_rung.parts["reconstruction_mm"] != last_rung.parts["reconstruction_mm"]
    # The autoencoder resumes from step 7 of 20; the translator restarts on the new latents.
    assert (first_rung.steps, last_rung.steps) == (7 + 7, 13 + 20)


@pytest.mark.parametrize(
    "blocks",
    [{"ddib": "unet", "age": "unet"}, {"ddib": "ddib", "cyclegan": "cyclegan", "age": "age"}],
)
def test_translators_of_every_kind_share_one_autoencoder(
    make_sweep_settings, dataset, tmp_path, blocks
):
    sweep_settings = make_sweep_settings({"translator": list(blocks)}, asha={"rungs": 1})
    stage_runner, trial_runner = (
        StageRunner(open_blob_store(tmp_path)),
        TrialRunner(dataset, sweep_settings),
    )
    train_model(stage_runner, dataset, sweep_settings.base, stage_count=1)
    for trial_number, name in enumerate(sweep_settings.space["translator"]):
        (rung,) = run_rungs(
            lambda: trial_runner, stage_runner, {"translator": name}, 1, trial_number
        )
        assert set(rung.parts) == {"gap_mm", "move_mm"}
        assert {curve.partition("/")[0] for curve, _, _ in rung.curves} == {blocks[name]}
        assert 0.05 < rung.score_mm < 1
    assert len(list(tmp_path.glob("*.done"))) == 1


def test_autoencoders_of_every_kind_are_scored_without_a_translator(
    make_sweep_settings, dataset, tmp_path
):
    sweep_settings = make_sweep_settings(
        {"autoencoder": ["grid", "vfnet", "logan"]}, asha={"rungs": 1}
    )
    trial_runner, scores = TrialRunner(dataset, sweep_settings), []
    for trial_number, name in enumerate(sweep_settings.space["autoencoder"]):
        (rung,) = run_rungs(
            lambda: trial_runner,
            StageRunner(open_blob_store(tmp_path)),
            {"autoencoder": name},
            1,
            trial_number,
        )
        assert {curve.partition("/")[0] for curve, _, _ in rung.curves} == {name}
        scores.append(rung.parts["reconstruction_mm"])
    # After 3 steps, LOGAN's output ignores its input.
    assert scores[0] < scores[1] < 0.1 < scores[2]


def test_run_trial_rung_raises_on_divergence(make_sweep_settings, dataset, tmp_path):
    parameters = {"ddib.training.learning_rate": 1e30}
    trial_runner = TrialRunner(
        dataset, make_sweep_settings({key: [value] for key, value in parameters.items()})
    )
    with pytest.raises(raydent.RaydentError, match="diverged"):
        run_rungs(lambda: trial_runner, StageRunner(open_blob_store(tmp_path)), parameters, 3)
