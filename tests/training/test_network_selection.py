import re
from typing import get_args, get_type_hints

import pytest

from raydent.cli.train import run_train
from raydent.errors import RaydentError
from raydent.model.settings import ModelSettings
from raydent.networks.registry import AUTOENCODERS, DEFAULT_AUTOENCODER, TRANSLATORS
from raydent.training.config import PRESETS, load_settings
from raydent.tuning.results import format_config_yaml
from tests.training.test_config import load_training_settings


@pytest.mark.parametrize(
    ("text", "flags", "expected_blocks", "notice_count"),
    [
        ("seed: 1", {}, ("grid", "unet"), 0),
        ("seed: 1", {"translator": "age"}, ("grid", "unet"), 0),
        ("unet: {width: 8}\nvfnet: {width: 8}\ngrid: {width: 8}", {}, ("grid", "unet"), 0),
        ("seed: 1", {"autoencoder": "vfnet"}, ("vfnet", "ddib"), 0),
        ("seed: 1", {"autoencoder": "logan", "translator": "age"}, ("logan", "age"), 0),
        ("autoencoder: logan\nddib: {width: 8}", {}, ("logan", "ddib"), 0),
        ("ddib: {width: 8}", {"autoencoder": "logan"}, ("logan", "ddib"), 0),
        ("seed: 1", {"translator": "cyclegan"}, ("vfnet", "cyclegan"), 1),
        ("translator: cyclegan", {}, ("vfnet", "cyclegan"), 1),
        ("translator: cyclegan", {"translator": "ddib"}, ("grid", "unet"), 0),
        ("vfnet: {width: 8}", {}, ("vfnet", "ddib"), 1),
        ("ddib: {wear_prior: false}", {}, ("vfnet", "ddib"), 1),
        ("age: {width: 8}", {"translator": "age"}, ("vfnet", "age"), 1),
    ],
)
def test_config_and_flags_select_networks(
    tmp_path, capsys, text, flags, expected_blocks, notice_count
):
    settings = load_training_settings(tmp_path / "config.yaml", text, **flags)
    assert (settings.autoencoder, settings.translator_block) == expected_blocks
    assert capsys.readouterr().err.count("Using autoencoder vfnet, because") == notice_count


def test_grid_with_cyclegan_is_rejected():
    with pytest.raises(RaydentError, match=r"cyclegan .* grid; set autoencoder to vfnet or logan"):
        load_settings("quick", autoencoder="grid", translator="cyclegan")


@pytest.mark.parametrize(("written", "selected"), [("grid", "vfnet"), ("vfnet", "grid")])
def test_flag_replaces_the_autoencoder_of_a_sweep_result(tmp_path, capsys, written, selected):
    text = format_config_yaml(load_settings("quick", autoencoder=written))
    settings = load_training_settings(tmp_path / "best.yaml", text, autoencoder=selected)
    assert settings.autoencoder == selected
    assert capsys.readouterr().err.count("not using") == 2


@pytest.mark.parametrize("preset", PRESETS)
def test_stored_settings_without_later_blocks_train_the_same_model(preset):
    settings = load_settings(preset, autoencoder="vfnet")
    stored = ModelSettings.model_validate(settings.model_dump(exclude={"grid", "unet"}))
    assert stored.is_equivalent(settings)
    assert not stored.is_equivalent(load_settings(preset, autoencoder="vfnet", seed=1))
    assert set(stored.dump_active_settings()) == {
        "seed",
        "autoencoder",
        "translator",
        "vfnet",
        "ddib",
    }


@pytest.mark.parametrize(
    ("option", "names", "default"),
    [("autoencoder", AUTOENCODERS, DEFAULT_AUTOENCODER), ("translator", TRANSLATORS, "ddib")],
)
def test_train_help_lists_the_registered_networks(option, names, default):
    help_text = get_args(get_type_hints(run_train, include_extras=True)[option])[1].help
    assert f"{default} (the default)" in help_text
    assert set(re.findall(r"\w+", re.sub(r"\(.*?\)|or a plug-in", " ", help_text))) == set(names)
