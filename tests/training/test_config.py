from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from raydent.errors import RaydentError
from raydent.model.factory import build_autoencoder, build_translator
from raydent.storage import open_blob_store
from raydent.training import config as config_module
from raydent.training.config import PRESETS, apply_overrides, load_settings
from raydent.training.recipe import build_stages, train_model
from raydent.training.reporter import LocalReporter
from raydent.training.stage_runner import StageRunner


def test_flag_overrides_config_and_config_overrides_preset(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("seed: 3\ntranslator: cyclegan\nvfnet: {training: {learning_rate: 1e-4}}")
    settings = load_settings("quick", config, seed=5, translator=None)
    assert (settings.seed, settings.translator) == (5, "cyclegan")
    assert settings.vfnet.training.learning_rate == 1e-4
    assert settings.vfnet.training.steps == load_settings("quick").vfnet.training.steps


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vfnet: {trainig: {steps: 1}}", "vfnet.trainig: unknown key"),
        ("ddib: {training: {batch: -1}}", "ddib.training.batch"),
        ("vfnet: 3", "vfnet"),
        ("- a list", "key: value"),
        ("a: [", "not YAML"),
        pytest.param("a: " + "[" * 5000, "not YAML", id="deep"),
        pytest.param("#" * 200_000, "too large", id="long"),
        ("seed: 2027-13-45", "seed: .*valid integer.*'2027-13-45'"),
        ("vfnet: {training: {steps: 4.000}}", "vfnet.training.steps: .*thousands.*'4.000'"),
        ("vfnet: {training: {steps: 0100}}", "vfnet.training.steps: .*leading zero.*'0100'"),
        ("vfnet: {training: {steps: yes}}", "vfnet.training.steps: .*'yes'"),
        ("vfnet: {training: {steps: true}}", "vfnet.training.steps: .*boolean.*True"),
        ("vfnet: {training: {steps: 1:30}}", "vfnet.training.steps: .*'1:30'"),
        ("vfnet: {training: {steps: 4,500}}", "line 1: steps: 4,500 is ambiguous"),
        ("vfnet:\n training:\n  steps: 4,500", "vfnet.training.steps: .*thousands.*'4,500'"),
        ("ddib:\n training:\n  ema: 0,9", "ddib.training.ema: .*decimal point.*'0,9'"),
        ("ddib: {training: {learning_rate: on}}", "ddib.training.learning_rate: .*'on'"),
        ("ddib: {training: {decay: off}}", "ddib.training.decay: .*'off'"),
        ("logan: {thinning: true}", "logan.thinning: .*boolean"),
        ("translator: age\nddib: {width: 8}", "ddib: .*ignored, because translator is age"),
        ("translator: age\nage: {design: paper}", "age.design: "),
        ("false", "key: value"),
        ("ddib: {width: 8}\nseed: 1\nddib: {depth: 1}", "line 3: ddib is given twice"),
        ("seed: !!python/name:os.getpid", "not YAML"),
    ],
)
def test_invalid_config_raises_single_line_error(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    with pytest.raises(RaydentError, match=f"config.yaml: .*{message}") as error_info:
        load_settings("quick", tmp_path / "config.yaml")
    assert "\n" not in str(error_info.value)


def load_training_settings(path, text, **flags):
    """Load `text` as `raydent train` does."""
    path.write_text(text)
    return load_settings("quick", path, **{"autoencoder": None, "translator": None} | flags)


@pytest.mark.parametrize("steps", ["4000", "4_000", "4e3", "4000.0", "'4000'", "\u00a04000"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_unambiguous_values_are_read_in_any_encoding(tmp_path, steps, encoding):
    text = (
        "# Größe\nddib:\n  wear_prior: no\n"
        f"  training: {{steps: {steps}, weight_decay: 1.125, bf16: yes}}\n"
    )
    (tmp_path / "config.yaml").write_text(text, encoding=encoding)
    ddib = load_settings("quick", tmp_path / "config.yaml").ddib
    assert (ddib.training.steps, ddib.training.weight_decay) == (4000, 1.125)
    assert (ddib.wear_prior, ddib.training.bf16) == (False, True)


@hypothesis_settings(max_examples=30, derandomize=True, deadline=None)
@given(st.floats(0, 1e20) | st.integers(0, 10**6).map(lambda n: n / 1000), st.integers(0, 10**9))
def test_dumped_numbers_round_trip(tmp_path_factory, weight_decay, steps):
    text = yaml.safe_dump({"ddib": {"training": {"weight_decay": weight_decay, "steps": steps}}})
    path = tmp_path_factory.getbasetemp() / "round_trip.yaml"
    schedule = load_training_settings(path, text).ddib.training
    assert (schedule.weight_decay, schedule.steps) == (weight_decay, steps)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("ddib: {width: 8}", {"translator": "age"}, "ddib: .* translator is age"),
        ("translator: age\nddib: {width: 8}", {}, "ddib: .* translator is age"),
        ("age: {width: 8}", {}, "age: .* translator is ddib"),
        ("plain_ddib: {width: 8}", {}, "plain_ddib: .* translator is configured in unet"),
        ("ddib: {width: 8}", {"autoencoder": "grid"}, "ddib: .* is configured in unet"),
        ("translator: ddib\ngrid: {width: 8}\nddib: {width: 8}", {}, "ddib: .* configured in unet"),
        ("unet: {width: 8}", {"autoencoder": "vfnet"}, "unet: .* translator is ddib"),
        ("grid: {width: 8}", {"translator": "cyclegan"}, "grid: .* autoencoder is vfnet"),
        ("vfnet: {width: 8}", {"autoencoder": "logan"}, "vfnet: .* autoencoder is logan"),
    ],
)
def test_training_rejects_config_written_for_another_network(tmp_path, text, flags, message):
    with pytest.raises(RaydentError, match=f"config.yaml: {message}"):
        load_training_settings(tmp_path / "config.yaml", text, **flags)


@pytest.mark.parametrize("autoencoder", ["vfnet", "logan"])
@pytest.mark.parametrize("translator", ["ddib", "cyclegan", "age"])
def test_config_for_every_network_suits_any_flags(tiny_config, autoencoder, translator, capsys):
    settings = load_settings("quick", tiny_config, autoencoder=autoencoder, translator=translator)
    assert getattr(settings, translator).width == 16
    assert f"plain_ddib, because translator is {translator}" in capsys.readouterr().err


def test_flag_replaces_network_that_config_selects(tmp_path, capsys):
    text = "translator: ddib\nddib: {width: 8}\nvfnet: {width: 8}"
    settings = load_training_settings(tmp_path / "best.yaml", text, translator="age")
    assert (settings.translator, settings.vfnet.width) == ("age", 8)
    assert "not using ddib, because translator is age" in capsys.readouterr().err


def test_keys_unused_by_design_are_reported(tmp_path, capsys):
    load_training_settings(tmp_path / "config.yaml", "ddib: {design: paper, wear_prior: false}")
    assert "not using ddib.wear_prior, because ddib.design is paper" in capsys.readouterr().err


def test_reproduce_accepts_blocks_of_its_baselines(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("autoencoder: vfnet\ntranslator: ddib\nlogan: {thinning: 8}\nplain_ddib: {}")
    assert load_settings("quick", path).logan.thinning == 8


@pytest.mark.parametrize("preset", PRESETS)
def test_preset_file_is_valid_config(preset):
    path = Path(config_module.__file__).with_name("presets") / f"{preset}.yaml"
    assert load_settings("quick", path, autoencoder=None, translator=None) == load_settings(preset)


def test_paper_preset_has_published_sizes():
    settings = load_settings("paper")
    autoencoder = build_autoencoder(settings)
    assert (autoencoder.latent_size, autoencoder.encoder_point_count) == (512, 2048)
    assert build_translator(settings, 2, 512).steps == 1000
    assert (settings.vfnet.training.optimiser, settings.vfnet.training.batch) == ("adamax", 64)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains(preset, dataset, tmp_path):
    short = {"training": {"steps": 2, "batch": 2}}
    blocks = {"grid": short, "unet": short, "vfnet": short | {"points": 64}, "ddib": short}
    settings = apply_overrides(load_settings(preset), blocks)
    events = []
    pipeline = train_model(
        StageRunner(open_blob_store(tmp_path), reporter=LocalReporter(events.append)),
        dataset,
        settings,
    )
    expected_stages = {"vfnet", "ddib"} if preset == "paper" else {"grid", "unet"}
    assert {event.stage for event in events if event.step == 2} == expected_stages
    assert all(weights.isfinite().all() for weights in pipeline.state_dict().values())


def test_stage_key_changes_only_with_its_dependencies(dataset, tiny_settings):
    def compute_stage_keys(overrides):
        return [
            stage.key for stage in build_stages(dataset, apply_overrides(tiny_settings, overrides))
        ]

    autoencoder_key, translator_key = compute_stage_keys({})
    for overrides in {"unet": {"width": 32}}, {"translator": "age"}:
        assert compute_stage_keys(overrides)[0] == autoencoder_key
        assert compute_stage_keys(overrides)[1] != translator_key
    assert compute_stage_keys({"ddib": {"width": 32}}) == [autoencoder_key, translator_key]
    assert not {autoencoder_key, translator_key} & set(compute_stage_keys({"grid": {"width": 32}}))
    assert not {autoencoder_key, translator_key} & set(compute_stage_keys({"seed": 1}))
