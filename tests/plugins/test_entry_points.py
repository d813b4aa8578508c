"""Networks that other installed packages register."""

import json
import pickle
import shutil
import sys
from zipfile import ZipFile

import pytest

import raydent
from raydent import RaydentError
from raydent.model.serialization import find_model_metadata
from raydent.teeth.simulator import SimulatedMolar
from raydent.training.config import apply_overrides, load_settings
from raydent.training.recipe import build_stages
from raydent.tuning.sweep_file import read_sweep_file
from tests.training.test_config import load_training_settings


def write_distribution(directory, name, entry_points, version="1.0", source=""):
    """Write the metadata of an installed package, and its module `name`."""
    metadata_directory = directory / f"{name}-{version}.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (metadata_directory / "entry_points.txt").write_text(entry_points)
    (directory / f"{name}.py").write_text(source)


@pytest.fixture
def installed_example(set_site_packages, plugin_directory):
    set_site_packages(plugin_directory)


@pytest.fixture
def shift_model_path(installed_example, make_model, tiny_settings):
    return make_model(apply_overrides(tiny_settings, {"translator": "shift"}))


@pytest.mark.parametrize("autoencoder", ["grid", "coarse"])
def test_plugin_trains_saves_loads_and_translates(
    installed_example, make_model, tiny_config, tmp_path, capsys, autoencoder
):
    text = tiny_config.read_text() + "shift: {gain: 0.9, training: {steps: 80}}\ncoarse: {}\n"
    settings = load_training_settings(
        tmp_path / "config.yaml", text, autoencoder=autoencoder, translator="shift"
    )
    assert "plain_ddib, because translator is shift" in capsys.readouterr().err
    assert (settings.shift.training.steps, settings.shift.training.batch) == (80, 32)
    assert pickle.loads(pickle.dumps(settings)) == settings
    model = raydent.load(make_model(settings))
    assert model.pipeline.translator.gain == 0.9
    assert model.metadata.settings.list_plugin_requirements() == ["raydent-example==1.0"]
    scan = model.align_scan(SimulatedMolar(900).generate_scan(20))
    (translation,) = model.translate_aligned_scans([scan], *model.resolve_direction("old"))
    assert translation.change.volume_mm3 < -1


def test_unused_plugin_changes_neither_stage_keys_nor_model_files(
    installed_example, set_site_packages, make_model, model_path, dataset, tiny_settings
):
    settings = apply_overrides(tiny_settings, {"shift": {"gain": 2}, "coarse": {"size": 4}})
    assert settings.is_equivalent(tiny_settings)
    assert [stage.key for stage in build_stages(dataset, settings)] == [
        stage.key for stage in build_stages(dataset, tiny_settings)
    ]
    path = make_model(settings)
    assert (path / "model.json").read_bytes() == (model_path / "model.json").read_bytes()
    set_site_packages()
    assert raydent.load(path).metadata.settings == tiny_settings


def test_plugin_version_is_part_of_its_stage_key(
    set_site_packages, plugin_directory, dataset, tiny_settings, tmp_path
):
    entry_points = "[raydent.translators]\nshift = raydent_example:ShiftSettings"
    write_distribution(tmp_path, "raydent_example", entry_points, version="2.0")
    shutil.copy(plugin_directory / "raydent_example.py", tmp_path)
    keys = []
    for directory in (plugin_directory, tmp_path):
        set_site_packages(directory)
        settings = apply_overrides(tiny_settings, {"translator": "shift"})
        keys.append([stage.key for stage in build_stages(dataset, settings)])
    assert [first == second for first, second in zip(*keys, strict=True)] == [True, False]


def test_model_with_missing_plugin_raises_single_line_error(shift_model_path, set_site_packages):
    set_site_packages()
    expected = (
        r"^\S+model.json: translator 'shift' is not one of ddib, cyclegan, age; if it is a "
        r"plug-in, install the package that registers it in raydent.translators$"
    )
    # `train` replaces a model for which `find_model_metadata` returns None.
    for load_model in (raydent.load, find_model_metadata):
        with pytest.raises(RaydentError, match=expected):
            load_model(shift_model_path)


@pytest.mark.parametrize("name", ["unregistered", "unregistered:Settings"])
def test_model_cannot_name_a_module(model_path, set_site_packages, tmp_path, name):
    write_distribution(tmp_path, "unregistered", "")
    set_site_packages(tmp_path)
    path = shutil.copytree(model_path, tmp_path / "model") / "model.json"
    metadata = json.loads(path.read_text()) | {"format": 1}  # It has no checksums.
    del metadata["checksum"], metadata["files"]
    metadata["settings"] |= {"translator": name, name: {}}
    path.write_text(json.dumps(metadata))
    with pytest.raises(RaydentError, match=f"translator '{name}' is not one of"):
        raydent.load(path.parent)
    assert "unregistered" not in sys.modules


SETTINGS_SOURCE = """
from raydent.plugins import TranslatorSettings
class Settings(TranslatorSettings):
    {}
    def build_network(self, domain_count, latent_size): ...
"""


@pytest.mark.parametrize(
    ("name", "source", "message"),
    [
        ("missing_import", "import absent_module", "ModuleNotFoundError: .*absent_module"),
        ("calls_exit", "raise SystemExit(3)", "SystemExit: 3"),
        ("wrong_type", "Settings = dict", "subclass of raydent.plugins.TranslatorSettings"),
        ("no_default", SETTINGS_SOURCE.format("gain: float"), "needs a default; missing for gain"),
        ("no_training", SETTINGS_SOURCE.format("gain: float = 1"), "`training: TrainingSettings`"),
    ],
)
def test_broken_plugin_fails_only_when_selected(
    set_site_packages, model_path, tmp_path, name, source, message
):
    entry_points = f"[raydent.translators]\n{name} = {name}:Settings"
    write_distribution(tmp_path, name, entry_points, source=source)
    set_site_packages(tmp_path)
    assert load_settings("quick", translator="age").translator_block == "unet"
    assert raydent.load(model_path).domains == ["young", "old"]
    assert name not in sys.modules
    with pytest.raises(RaydentError, match=f"^--translator {name}: .*{name}==1.0 .*{message}.*$"):
        load_settings("quick", translator=name)


def test_invalid_package_metadata_does_not_affect_builtin_networks(
    set_site_packages, tiny_config, tiny_settings, tmp_path
):
    write_distribution(tmp_path, "invalid", "[raydent.translators]\nno assignment")
    set_site_packages(tmp_path)
    assert load_settings("quick", tiny_config, autoencoder=None, translator=None) == tiny_settings
    with pytest.raises(RaydentError, match=r"invalid entry_points\.txt"):
        load_settings("quick", translator="shift")


def test_colliding_names_never_replace_a_network(
    set_site_packages, plugin_directory, tiny_config, tiny_settings, tmp_path
):
    names = ["ddib", "grid", "unet", "seed", "copy", "shift"]
    entry_points = "[raydent.translators]\n" + "".join(f"{name} = other:X\n" for name in names)
    write_distribution(tmp_path, "other", entry_points)
    set_site_packages(tmp_path, plugin_directory)
    assert load_settings("quick", tiny_config, translator="ddib") == tiny_settings
    for name in names[1:-1]:
        with pytest.raises(RaydentError, match=f"'{name}' is not one of ddib, cyclegan, age, sh"):
            load_settings("quick", translator=name)
    with pytest.raises(RaydentError, match=r"by other==1\.0 and raydent-example==1\.0$"):
        load_settings("quick", translator="shift")
    assert "other" not in sys.modules


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("translator: shift\nshift: {gian: 1}", "shift.gian: unknown key"),
        ("translator: shift\nshift: {training: {steps: 0100}}", "shift.training.steps: .*zero"),
        ("translator: shift\nshift: 3", "shift: expected a block"),
        ("shfit: {gain: 1}", "shfit: unknown key"),
        ("shift: {gain: 1}", "shift: these settings would be ignored"),
        ("translator: shift\nunet: {width: 8}", "unet: .*ignored, because translator is shift"),
        ("autoencoder: shift", "autoencoder 'shift' is not one of grid, vfnet, logan, coarse;"),
    ],
)
def test_invalid_plugin_config_names_the_key(installed_example, tmp_path, text, message):
    with pytest.raises(RaydentError, match=f"config.yaml: {message}"):
        load_training_settings(tmp_path / "config.yaml", text)


def test_pyfunc_logs_the_plugin_as_a_wheel(shift_model_path, tmp_path):
    from raydent.registry.pyfunc_export import save_pyfunc

    save_pyfunc(shift_model_path, tmp_path / "pyfunc")
    requirements = (tmp_path / "pyfunc" / "requirements.txt").read_text().splitlines()
    (wheel,) = [line for line in requirements if "example" in line]
    names = {name.rpartition("/")[2] for name in ZipFile(tmp_path / "pyfunc" / wheel).namelist()}
    assert names == {"raydent_example.py", "METADATA", "WHEEL", "RECORD", "entry_points.txt"}


def test_sweep_compares_plugin_with_builtin_translator(installed_example, tmp_path):
    path = tmp_path / "sweep.yaml"
    path.write_text("space: {translator: [ddib, shift], shift.gain: {low: 0.5, high: 2}}")
    sweep_settings = read_sweep_file(path, load_settings("quick"))[0]
    settings = sweep_settings.build_settings({"translator": "shift", "shift.gain": 0.7})
    assert settings.dump_active_settings()["shift"]["gain"] == 0.7
