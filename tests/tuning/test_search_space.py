from pathlib import Path

import pytest

from raydent import RaydentError
from raydent.training.config import PRESETS, load_settings
from raydent.tuning.results import format_config_yaml
from raydent.tuning.search_space import SweepSettings
from raydent.tuning.searcher import propose_parameters
from raydent.tuning.sweep_file import read_sweep_file
from tests.tuning.records import make_trial

LEARNING_RATE_KEY = "ddib.training.learning_rate"


def simulate_sweep(sweep_settings, trial_count, compute_score=lambda parameters: 1.0, points=()):
    trials = []
    for number in range(trial_count):
        parameters = propose_parameters(sweep_settings, trials, points)
        trials.append(make_trial(number, "finished", compute_score(parameters), point=parameters))
    return [trial.point for trial in trials]


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("name", "roles"),
    [("autoencoder", (1, 0)), ("diffusion", (0, 1)), ("age", (0, 1)), ("joint", (1, 1))],
)
def test_builtin_sweeps_propose_valid_settings(name, roles, preset):
    sweep_settings, _ = read_sweep_file(Path(name), load_settings(preset))
    assert sweep_settings.base.autoencoder == ("vfnet" if preset == "paper" else "grid")
    assert (
        sweep_settings.is_role_tuned("autoencoder"),
        sweep_settings.is_role_tuned("translator"),
    ) == roles
    trial_settings = [
        sweep_settings.build_settings(parameters)
        for parameters in simulate_sweep(sweep_settings, 10)
    ]
    assert trial_settings[0] == sweep_settings.base
    assert len(set(trial_settings)) == 10


@pytest.mark.parametrize(
    ("space", "extra_fields", "message"),
    [
        ({"ddib.widht": [8]}, {}, "ddib.widht: unknown key; did you mean ddib.width"),
        ({"ddib": {"width": [8]}}, {}, "ddib: unknown key; did you mean ddib."),
        ({"ddib.width": [8, 9]}, {}, "ddib.width: .*multiple of 8"),
        ({"ddib.width": {"low": 8, "high": 64}}, {}, "9 is in the range, which needs a step"),
        ({"ddib.width": 8}, {}, "give a list of choices"),
        ({"ddib.width": []}, {}, "give a list of choices"),
        ({"ddib.wear_prior": {"low": 0, "high": 1}}, {}, "give a list of choices$"),
        ({LEARNING_RATE_KEY: {"low": 1, "hihg": 2}}, {}, "hihg: unknown key"),
        ({LEARNING_RATE_KEY: {"low": 2, "high": 1}}, {}, "low must be below high"),
        ({LEARNING_RATE_KEY: {"low": 0, "high": 1}}, {}, "greater than 0"),
        ({"logan.thinning": [2, 4]}, {}, "has no effect, as this sweep trains grid and unet"),
        ({"unet.width": [8], "ddib.width": [8]}, {}, "ddib.width: has no effect"),
        ({"unet.width": [8], "translator": ["cyclegan"]}, {}, "unet.width: has no effect"),
        ({"autoencoder": ["grid"], "translator": ["cyclegan"]}, {}, "cyclegan cannot translate"),
        ({LEARNING_RATE_KEY: [1]}, {"trails": 3}, "trails: unknown key"),
        ({LEARNING_RATE_KEY: [1]}, {"settings": {"vfnet": {"wdth": 8}}}, "vfnet.wdth: unknown key"),
        ({}, {}, "space: "),
    ],
)
def test_read_sweep_file_rejects_invalid_keys_and_ranges(
    make_sweep_settings, space, extra_fields, message
):
    with pytest.raises(RaydentError, match=message):
        make_sweep_settings(space, **extra_fields)


@pytest.mark.parametrize(
    ("choices", "extra_line", "message"),
    [
        ("[1,000, 2,000]", "", r"ddib.training.steps: \[1,000, 2,000\] is ambiguous"),
        ("[1,500, 2,250]", "", r"\[1,500, 2,250\] is ambiguous"),
        ("[1,500,2,500]", "", r"\[1,500,2,500\] is ambiguous"),
        ("[1.000, 2.000]", "", "ddib.training.steps: .*thousands.*'1.000'"),
        ("[010, 20]", "", "ddib.training.steps: .*leading zero.*'010'"),
        ("[yes, no]", "", "ddib.training.steps: .*'yes'"),
        ("{low: 1.000, high: 4.000}", "", "ddib.training.steps: low: .*'1.000'"),
        ("{low: 0, high: 4000, step: 1.000}", "", "ddib.training.steps: step: .*'1.000'"),
        ("{low: 1, high: 4,500}", "", "high: 4,500 is ambiguous"),
        ("{low: true, high: 40}", "", "ddib.training.steps: low: .*boolean"),
        ("[1, 2]", "trials: 1.000", "trials: .*'1.000'"),
        ("[1, 2]", "asha: {rungs: true}", "asha.rungs: .*boolean"),
        ("[1, 2]", "settings: {age: {width: 8}}", "settings: age: .*translator is ddib"),
    ],
)
def test_read_sweep_file_rejects_ambiguous_values(
    tiny_settings, tmp_path, choices, extra_line, message
):
    path = tmp_path / "sweep.yaml"
    path.write_text(f"space:\n  ddib.training.steps: {choices}\n{extra_line}")
    with pytest.raises(RaydentError, match=message):
        read_sweep_file(path, tiny_settings)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("num_samples: 3", "num_samples: unknown key; the keys are trials, .*time_budget_s"),
        ("metric: loss", "metric: .*'score_mm', .* or 'validation_loss' .got 'loss'"),
        ("metric: reconstruction_mm", "reconstruction_mm is not measured, .* of the autoencoder"),
        ("  translator: [ddib, age]\nmetric: validation_loss", "not comparable between networks"),
        ("mode: minimize", "mode: .*'min' or 'max' .got 'minimize'"),
        ("time_budget_s: 0", "time_budget_s: .*greater than 0"),
        ("time_budget_s: 1:30", "time_budget_s: .*valid number.*'1:30'"),
        ("time_budget_s: 3.600", "time_budget_s: .*thousands.*'3.600'"),
        ("time_budget_s: true", "time_budget_s: .*boolean"),
        ("resources_per_trial: {gpus: 1}", "resources_per_trial.gpus: unknown key"),
        ("resources_per_trial: {gpu: 1.5}", "gpu: expected 0, a fraction .*got 1.5"),
        ("resources_per_trial: {gpu: 0,5}", "gpu: 0,5 is ambiguous"),
        ("resources_per_trial: {cpu: 0.5}", "cpu: .*valid integer.*got 0.5"),
        ("resources_per_trial: {cpu: 010}", "cpu: .*leading zero"),
        ("trials: 1\npoints_to_evaluate: [{unet.width: 16}]", "trials: 1 is too few .* at least 2"),
        ("points_to_evaluate: {unet.width: 8}", "points_to_evaluate: .*valid list"),
        ("points_to_evaluate: [{}, {seed: 1}]", "evaluate.1: seed: is not in `space`, which has"),
        ("points_to_evaluate: [{unet.width: 24}]", "evaluate.0: unet.width: 24 is outside"),
        ("points_to_evaluate: [{unet.width: wide}]", "evaluate.0: unet.width: .*'wide'"),
    ],
)
def test_read_sweep_file_rejects_invalid_options(tiny_settings, tmp_path, line, message):
    path = tmp_path / "sweep.yaml"
    path.write_text(f"space:\n  unet.width: [8, 16]\n{line}")
    with pytest.raises(RaydentError, match=message):
        read_sweep_file(path, tiny_settings)


def test_initial_points_follow_initial_settings_once_each(tiny_settings, tmp_path):
    path = tmp_path / "sweep.yaml"
    path.write_text(
        "space: {unet.width: [8, 16], unet.augmentation: {low: 0, high: 1}}\n"
        "points_to_evaluate: [{unet.width: 16}, {unet.width: 8}, {unet: {augmentation: 1e-1}}]\n"
        "time_budget_s: 90\nresources_per_trial: {CPU: 2, gpu: 0.25}"
    )
    sweep_settings, options = read_sweep_file(path, tiny_settings)
    assert (options.time_budget_s, options.resources.cpu, options.resources.gpu) == (90, 2, 0.25)
    proposals = simulate_sweep(sweep_settings, 4, points=options.initial_points)
    values = [tuple(parameters.values()) for parameters in proposals]
    assert values[:3] == [(8, 0.3), (16, 0.3), (8, 0.1)] and values[3] not in values[:3]


def test_choices_without_spaces_are_read(tiny_settings, tmp_path):
    path = tmp_path / "sweep.yaml"
    path.write_text("space: {ddib.width: [64,128,256], ddib.wear_prior: [yes, no]}")
    expected = {"ddib.width": [64, 128, 256], "ddib.wear_prior": [True, False]}
    assert read_sweep_file(path, tiny_settings)[0].space == expected


def test_config_is_checked_against_networks_of_sweep(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("age: {solver_steps: 7}")
    settings = load_settings("quick", config)
    assert read_sweep_file(Path("age"), settings, config)[0].base.age.solver_steps == 7
    with pytest.raises(RaydentError, match=r"config\.yaml: age: .*translator is ddib"):
        read_sweep_file(Path("diffusion"), settings, config)
    config.write_text(format_config_yaml(load_settings("quick")))
    assert read_sweep_file(Path("age"), settings, config)[0].base.translator == "age"


@pytest.mark.parametrize(
    ("space", "fixed_settings", "expected_autoencoder"),
    [
        ({"unet.width": [8]}, {}, "grid"),
        ({"translator": ["ddib", "age"]}, {}, "grid"),
        ({"autoencoder": ["grid", "vfnet"], "ddib.width": [8], "unet.width": [8]}, {}, "grid"),
        ({"ddib.width": [8]}, {}, "vfnet"),
        ({"vfnet.width": [8]}, {}, "vfnet"),
        ({"seed": [1, 2]}, {"ddib": {"width": 8}}, "vfnet"),
        ({"translator": ["ddib", "cyclegan"]}, {}, "vfnet"),
        ({"autoencoder": ["vfnet", "logan"]}, {}, "vfnet"),
        ({"ddib.width": [8]}, {"autoencoder": "logan"}, "logan"),
    ],
)
def test_sweep_file_selects_the_autoencoder_that_it_was_written_for(
    make_sweep_settings, space, fixed_settings, expected_autoencoder
):
    sweep_settings = make_sweep_settings(space, settings=fixed_settings)
    assert sweep_settings.base.autoencoder == expected_autoencoder


def test_sweep_identity_ignores_blocks_that_no_trial_reads(make_sweep_settings):
    sweep_settings = make_sweep_settings({"ddib.width": [8, 16]})
    stored = sweep_settings.model_dump(exclude={"base": {"grid", "unet"}})
    expected = sweep_settings.dump_active_settings()
    assert SweepSettings.model_validate(stored).dump_active_settings() == expected
    stored["base"]["vfnet"]["width"] = 128
    assert SweepSettings.model_validate(stored).dump_active_settings() != expected


def test_proposals_support_every_setting_type(make_sweep_settings):
    sweep_settings = make_sweep_settings(
        {
            "translator": ["ddib", "cyclegan"],
            "cyclegan.width": {"low": 8, "high": 64, "step": 8},
            "ddib.wear_prior": [True, False],
            LEARNING_RATE_KEY: ["1e-3", "1e-2"],  # As YAML reads them.
            "ddib.training.ema": {"low": 0, "high": 0.9},
        }
    )
    proposals = simulate_sweep(sweep_settings, 12)[1:]
    assert {parameters["translator"] for parameters in proposals} == {"ddib", "cyclegan"}
    assert {parameters[LEARNING_RATE_KEY] for parameters in proposals} == {0.001, 0.01}
    assert all(parameters["cyclegan.width"] % 8 == 0 for parameters in proposals)
    assert all(0 < parameters["ddib.training.ema"] < 0.9 for parameters in proposals)


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_proposals_converge_to_optimum_deterministically(make_sweep_settings, mode, sign):
    sweep_settings = make_sweep_settings({"ddib.training.ema": {"low": 0, "high": 0.9}}, mode=mode)

    def compute_error(parameters):
        return abs(parameters["ddib.training.ema"] - 0.2)

    def compute_score(parameters):
        return sign * compute_error(parameters)

    proposals = simulate_sweep(sweep_settings, 30, compute_score)
    assert (
        sorted(map(compute_error, proposals[20:]))[5]
        < 0.1
        < sorted(map(compute_error, proposals[:8]))[4]
    )
    assert proposals == simulate_sweep(sweep_settings, 30, compute_score)


@pytest.mark.parametrize("key", [LEARNING_RATE_KEY, "unet.training.learning_rate"])
@pytest.mark.parametrize("preset", ["full", "paper"])
def test_config_yaml_is_independent_of_preset(make_sweep_settings, tmp_path, key, preset):
    best_settings = make_sweep_settings({key: [1e-5]}).build_settings({key: 1e-5})
    (tmp_path / "best.yaml").write_text(format_config_yaml(best_settings))
    reloaded = load_settings(preset, tmp_path / "best.yaml")
    assert reloaded.dump_active_settings() == best_settings.dump_active_settings()


def test_builtin_sweeps_resolve_from_any_directory_unless_shadowed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = load_settings("quick")
    builtin_settings, _ = read_sweep_file(Path("diffusion"), settings)
    assert read_sweep_file(Path("sweeps/diffusion.yaml"), settings)[0] == builtin_settings
    Path("diffusion").write_text("space: {seed: [1, 2]}")
    assert read_sweep_file(Path("diffusion"), settings)[0].space == {"seed": [1, 2]}
    with pytest.raises(
        RaydentError, match="no such file; the built-in search spaces are age, auto"
    ):
        read_sweep_file(Path("mine/diffusion.yaml"), settings)
