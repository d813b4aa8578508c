"""`train --init-from`, without Ray. tests/plugins/test_workflow.py runs the command."""

import copy
from dataclasses import replace

import pytest
import torch

from raydent import RaydentError
from raydent.model.model import Model
from raydent.model.pretrained import PretrainedModel
from raydent.model.serialization import ModelMetadata, create_model_metadata, write_model
from raydent.networks.domain_axis import AgeAxis
from raydent.storage import open_blob_store
from raydent.training.config import apply_overrides, load_settings
from raydent.training.initialization import load_pretrained_autoencoder, load_pretrained_translator
from raydent.training.loop import TrainingLoop
from raydent.training.process_group import DistributedContext
from raydent.training.recipe import build_stages, create_pipeline, train_model
from raydent.training.reporter import LocalReporter
from raydent.training.stage_runner import StageRunner
from tests.training.test_stage_runner import SCHEDULE, STAGE, create_objective


def replace_cohort(dataset, **fields):
    changed = copy.copy(dataset)
    changed.cohort = dataset.cohort.model_copy(update={"fingerprint": "other"} | fields)
    return changed


def create_source(dataset, settings):
    """Return an untrained model, all of whose floating-point tensors are random."""
    pipeline = create_pipeline(dataset, settings)
    for tensor in pipeline.state_dict().values():
        if tensor.is_floating_point():
            tensor.normal_()
    metadata = ModelMetadata(cohort=dataset.cohort, settings=settings)
    return PretrainedModel("version", "digest", metadata, pipeline)


@pytest.fixture(scope="module")
def source(model_path):
    return PretrainedModel.load(str(model_path))


def test_weights_are_copied_and_statistics_are_refitted(source, dataset, tiny_settings, tmp_path):
    clinic = replace_cohort(dataset, simulated=False)
    clinic.teeth = [
        tooth.model_copy(update={"split": "excluded"}) if row % 3 else tooth
        for row, tooth in enumerate(dataset.teeth)
    ]
    settings = apply_overrides(
        tiny_settings, {name: {"training": {"steps": 0}} for name in ("grid", "unet")}
    )
    pipeline = train_model(StageRunner(open_blob_store(tmp_path)), clinic, settings, source=source)
    torch.testing.assert_close(
        pipeline.autoencoder.state_dict(), source.pipeline.autoencoder.state_dict(), rtol=0, atol=0
    )
    means, source_means = (each.translator.transport.means for each in (pipeline, source.pipeline))
    assert (means - source_means).abs().max() > 0.01

    metadata = create_model_metadata(clinic, settings, source.list_source_records())
    write_model(tmp_path, metadata, pipeline)
    assert "fine-tuned from one that learnt from simulated" in Model.load(tmp_path).notices[0]
    records = PretrainedModel.load(str(tmp_path)).list_source_records()
    assert [record.cohort for record in records] == [clinic.cohort, dataset.cohort]


def test_stage_keys_depend_on_the_source_weights_only(source, dataset, tiny_settings):
    sources = [None, source, replace(source, weights_digest="other"), replace(source, version="2")]
    keys = [[stage.key for stage in build_stages(dataset, tiny_settings, s)] for s in sources]
    assert len({*keys[0], *keys[1], *keys[2]}) == 6
    assert keys[3] == keys[1]


@pytest.mark.parametrize(
    ("overrides", "excluded"),
    [
        ({"autoencoder": "vfnet"}, ("autoencoder.correction", "autoencoder.fold_code.weight")),
        ({"autoencoder": "logan", "translator": "cyclegan"}, ()),
        ({"autoencoder": "logan", "translator": "age"}, ()),
        ({"autoencoder": "vfnet", "vfnet": {"design": "paper"}, "ddib": {"design": "paper"}}, ()),
        ({}, ()),
    ],
)
def test_each_network_copies_its_learned_tensors_and_no_others(
    dataset, tiny_settings, overrides, excluded
):
    settings = apply_overrides(tiny_settings, overrides)
    source, pipeline = create_source(dataset, settings), create_pipeline(dataset, settings)
    load_pretrained_autoencoder(source, dataset, pipeline)
    load_pretrained_translator(source, dataset, pipeline)
    parameters, source_state = dict(pipeline.named_parameters()), source.pipeline.state_dict()
    for name, tensor in pipeline.state_dict().items():
        is_learned = name in parameters or "running_" in name or name == "autoencoder.frequencies"
        if tensor.is_floating_point():
            expected = is_learned and not name.startswith(excluded)
            assert torch.equal(tensor, source_state[name]) == expected, name


@pytest.mark.parametrize(
    ("domains", "by_age", "expected"),
    [
        (["under 30", "over 60"], True, [0, 1]),
        (["young", "a", "b", "old"], True, [0, 0, 1, 1]),
        (["old", "restored", "young"], False, [1, None, 0]),
    ],
)
def test_denoiser_condition_follows_the_matching_domain(
    dataset, tiny_settings, domains, by_age, expected
):
    source = create_source(dataset, tiny_settings)
    clinic = replace_cohort(dataset, domains=domains, by_age=by_age, tooth=11)
    assert source.match_domains(clinic.cohort) == expected
    domain_notice, tooth_notice, _ = source.list_notices(clinic.cohort)
    assert ("restored from no domain" in domain_notice) == (None in expected)
    assert "tooth 16, and the dataset has 11" in tooth_notice
    pipeline = create_pipeline(clinic, tiny_settings)
    load_pretrained_translator(source, clinic, pipeline)
    weight, source_weight = (
        each.translator.diffusion.network.embedding[0].weight
        for each in (pipeline, source.pipeline)
    )
    columns = [source_weight[:, :2].mean(1) if i is None else source_weight[:, i] for i in expected]
    expected_weight = torch.cat([torch.stack(columns, dim=1), source_weight[:, 2:]], dim=1)
    torch.testing.assert_close(weight, expected_weight)


def test_age_condition_keeps_its_meaning_in_another_age_range():
    axis, source_axis, ages = AgeAxis(), AgeAxis(), torch.tensor([30.0, 41.0, 60.0])
    axis.limits.copy_(torch.tensor([30, 60]))
    source_axis.limits.copy_(torch.tensor([14, 89]))
    matrix, offset = axis.map_features(source_axis, [0, 1])
    converted = axis.compute_features(ages) @ matrix.T + offset
    torch.testing.assert_close(converted, source_axis.compute_features(ages))


def test_translator_rejects_other_domains_before_training(dataset, vfnet_settings):
    settings = apply_overrides(vfnet_settings, {"translator": "cyclegan"})
    clinic = replace_cohort(dataset, domains=["chipped", "sound"], by_age=False)
    with pytest.raises(RaydentError, match=r"young, old and .* chipped, sound, but .* same dom"):
        build_stages(clinic, settings, create_source(dataset, settings))


def test_source_determines_the_architecture(tiny_settings, vfnet_settings, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("unet: {width: 8, solver_steps: 3, training: {learning_rate: 0.001}}")
    settings = load_settings("full", config, tiny_settings)
    assert (settings.grid.width, settings.grid.depth, settings.unet.solver_steps) == (8, 1, 3)
    assert settings.unet.training.learning_rate == 0.001
    assert settings.grid.training == load_settings("full").grid.training
    assert load_settings("quick", None, vfnet_settings, autoencoder=None).autoencoder == "vfnet"
    config.write_text("grid: {depth: 3, noise_mm: 0}\nunet: {width: 16}")
    expected = "grid.depth is 3, but the model has 1; unet.width is 16, but the model has 8; remove"
    with pytest.raises(RaydentError, match=f"^--init-from: {expected}"):
        load_settings("quick", config, tiny_settings)
    with pytest.raises(RaydentError, match="translator is age, but the model has ddib"):
        load_settings("quick", None, tiny_settings, translator="age")


def fine_tune_regression(directory, weights, min_improvement, steps, interrupt_step=None):
    """Return the final weights of the stage runner's test network, started from `weights`."""
    objective = create_objective()
    metric = replace(objective.validation_metrics["validation"], min_improvement=min_improvement)
    stage = replace(
        STAGE,
        schedule=SCHEDULE.model_copy(update={"steps": steps}),
        create_objective=lambda *_: replace(objective, validation_metrics={"validation": metric}),
        load_pretrained=lambda network: network.load_state_dict(weights),
    )

    def interrupt_training(event):
        if event.step == interrupt_step:
            raise KeyboardInterrupt

    cache = open_blob_store(directory)
    reporter = LocalReporter(interrupt_training, cache)
    StageRunner(cache, reporter=reporter, checkpoint_interval_s=0).run_stage(
        stage, objective.module
    )
    return objective.module.state_dict()


@pytest.fixture(scope="module")
def pretrained_weights():
    """Their validation loss is below the untrained one by more than 1 and less than 10."""
    schedule = SCHEDULE.model_copy(update={"steps": 20})
    loop = TrainingLoop(create_objective(), schedule, 0, DistributedContext())
    while not loop.is_finished:
        loop.run_step()
    loop.restore_best_weights()
    return loop.objective.module.state_dict()


@pytest.mark.parametrize(
    ("is_sign_flipped", "min_improvement", "is_kept"),
    [(False, 10, True), (False, 100, False), (True, 0, False)],
)
def test_pretrained_weights_survive_only_if_better_than_untrained(
    pretrained_weights, tmp_path, is_sign_flipped, min_improvement, is_kept
):
    weights = copy.deepcopy(pretrained_weights)
    weights["3.weight"] *= -1 if is_sign_flipped else 1
    result = fine_tune_regression(tmp_path, weights, min_improvement, steps=0)
    expected = weights if is_kept else create_objective().module.state_dict()
    torch.testing.assert_close(result, expected, rtol=0, atol=0)


def test_fine_tuning_improves_on_accepted_weights_and_resumes_exactly(pretrained_weights, tmp_path):
    expected = fine_tune_regression(tmp_path / "uninterrupted", pretrained_weights, 10, steps=30)
    assert expected["1.num_batches_tracked"] > pretrained_weights["1.num_batches_tracked"]
    with pytest.raises(KeyboardInterrupt):
        fine_tune_regression(tmp_path / "resumed", pretrained_weights, 10, 30, interrupt_step=10)
    result = fine_tune_regression(tmp_path / "resumed", pretrained_weights, 10, steps=30)
    torch.testing.assert_close(result, expected, rtol=0, atol=0)
