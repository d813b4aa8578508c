"""`translate --manifest` and `--years`, and ages beyond the training data."""

import stat
from dataclasses import replace

import pytest

import raydent
from raydent.errors import RaydentError
from raydent.model.file_translation import translate_files
from raydent.model.model import Model
from raydent.model.scan_discovery import find_scans
from raydent.model.translation_jobs import TranslateOptions, plan_jobs
from raydent.teeth.fdi import FdiNumber
from tests.data.test_jaws import simulate_arch, write_jaw
from tests.model.test_file_translation import TOOTH, read_changes, write_scan


@pytest.fixture(scope="module")
def age_model(age_model_path):
    return raydent.load(age_model_path)


@pytest.fixture
def plan_manifest(tmp_path):
    """Return a function that gives each scan's (source, target, teeth), or its rejection."""

    def plan_scans(model, text, names=("a.ply", "b.ply"), **options):
        for name in names:
            (tmp_path / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "scans" / name).touch()
        (tmp_path / "ages.csv").write_text(text)
        arguments = [tmp_path / "scans"]
        options = TranslateOptions(manifest=tmp_path / "ages.csv", **options)
        jobs, rejections = plan_jobs(
            model, find_scans(arguments, tmp_path / "out"), arguments, options
        )
        results = {rejection.path: rejection.reason for rejection in rejections}
        for job in jobs:
            teeth = [tooth.number for tooth in job.listed_teeth]
            results[job.scan.path] = job.plan.source, job.plan.target, teeth
        return [results[tmp_path / "scans" / name] for name in names]

    return plan_scans


def replace_cohort(model, **fields):
    cohort = model.metadata.cohort.model_copy(update=fields)
    return Model(model.metadata.model_copy(update={"cohort": cohort}), model.pipeline)


def test_command_adds_years_to_each_age(cli, age_model_path, age_model, tmp_path):
    for name in "abc":
        write_scan(tmp_path / f"scans/{name}.ply")
    manifest, max_age = tmp_path / "ages.csv", age_model.age_range[1]
    manifest.write_text(
        "file,age,birth_date,scan_date,tooth\n"
        f"a.ply,,1990-03-01,2020-03-01,16\nb.ply,{max_age - 8:g},,,\ngone.ply,40,,,\n"
    )
    manifest.chmod(0o600)
    arguments = ["scans", "--manifest", manifest, "--years", "10", "--out", "out"]
    process = cli("translate", age_model_path, *arguments, cwd=tmp_path)
    rows = read_changes(tmp_path / "out")
    assert [(row["from"], row["to"], row["tooth"]) for row in rows] == [
        ("30", "40", "16"),
        (f"{max_age - 8:g}", f"{max_age + 2:g}", ""),
    ]
    expected = age_model.predict_change(TOOTH.vertices, 40, source=30).volume_change_mm3
    assert float(rows[0]["volume_change_mm3"]) == pytest.approx(expected, rel=0.15)
    assert process.returncode == 1
    for text in ("c.ply: has no row in", "'gone.ply' is not among", "is outside the training ages"):
        assert text in process.stderr
    assert stat.S_IMODE((tmp_path / "out/changes.csv").stat().st_mode) == 0o600


def test_ages_up_to_five_years_beyond_the_data_are_extrapolated(age_model):
    min_age, max_age = age_model.age_range
    inside = age_model.predict_change(TOOTH.vertices, max_age, source=min_age)
    with pytest.warns(UserWarning, match=f"Ages {min_age - 5:g}, {max_age + 5:g} are outside"):
        outside = age_model.predict_change(TOOTH.vertices, max_age + 5, source=min_age - 5)
    assert 1 < outside.volume_change_mm3 / inside.volume_change_mm3 < 1.5
    with pytest.raises(RaydentError, match="at most 5 years"):
        age_model.translate(TOOTH.vertices, max_age + 5.1, source=min_age)


def test_years_may_be_negative_and_follow_from(age_model):
    plan = TranslateOptions(source="60", years=-25.5).create_plan(age_model, "60")
    assert (plan.source, plan.target) == (60, 34.5)


@pytest.mark.parametrize(
    ("model_fixture", "options", "message"),
    [
        ("model", {}, "--to is required$"),
        ("model", {"years": 10, "source": "young"}, "--years=10 needs an age model"),
        ("model", {"to": "old", "source": "young", "manifest": "a.csv"}, "both give the source"),
        ("model", {"to": "ancient", "manifest": "a.csv"}, "no domain 'ancient'"),
        ("age_model", {"years": 10, "to": "50"}, "--years=10 and --to=50"),
        ("age_model", {"years": 10}, "pass --from or --manifest"),
        ("age_model", {"years": float("nan"), "source": "30"}, "--years=nan"),
        ("age_model", {"years": 90, "source": "30"}, "--years=90 from 30 gives age 120"),
    ],
)
def test_invalid_options_are_named(request, model_fixture, options, message, tmp_path):
    model = request.getfixturevalue(model_fixture)
    with pytest.raises(RaydentError, match=message):
        translate_files(model, [tmp_path / "a.ply"], tmp_path / "out", TranslateOptions(**options))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("age_limits", [None, [(None, 26), (62, None)]])
def test_age_or_group_gives_the_source_domain(model, plan_manifest, age_limits):
    rows = ["12,", "90,", ",YOUNG", "45,old", "20,clinic", "45,", "20,old", ",elderly"]
    names = [f"{index}.ply" for index in range(len(rows))]
    text = "file,age,group\n" + "\n".join(map(",".join, zip(names, rows, strict=True)))
    results = plan_manifest(replace_cohort(model, age_limits=age_limits), text, names, to="old")
    assert [source for source, *_ in results[:5]] == [0, 1, 0, 1, 0]
    assert "(young: up to 26, old: from 62)" in results[5]
    assert "contradicts group 'old'" in results[6] and "'elderly' is not one of" in results[7]


def test_ages_follow_the_models_own_bands(model, plan_manifest):
    model = replace_cohort(model, age_limits=[(None, 42), (42, None)])
    assert plan_manifest(model, "file,age\na,41\nb,42", to="old") == [(0, 1, []), (1, 1, [])]


def test_ages_do_not_select_groups_that_are_not_by_age(model, plan_manifest):
    model = replace_cohort(model, domains=["clean", "chipped"], by_age=False, age_limits=None)
    assert plan_manifest(model, "file,age\na,20\nb,70", to="clean") == [(1, 0, [])] * 2


def test_patients_and_splits_are_not_needed(age_model, plan_manifest, capsys):
    text = "file,patient,age,split\na.ply,,30,later\nb.ply,7,40,\n"
    assert plan_manifest(age_model, text, years=5) == [(30, 35, []), (40, 45, [])]
    assert capsys.readouterr().err == ""


def test_rows_match_by_the_end_of_the_path(age_model, plan_manifest, tmp_path, capsys):
    names = ["16.ply", "p1/16.ply", "p2/16.ply", "p1/26.ply", "p2/26.ply", "x/y/Deep.stl"]
    text = f"file,age\n16.ply,30\nP1\\16,31\n{tmp_path}/scans/p2/16.ply,32\n26.ply,33\ndeep,34"
    results = plan_manifest(age_model, text, names, to="60")
    assert [results[index][0] for index in (0, 1, 2, 5)] == [30, 31, 32, 34]
    assert "has no row" in results[3] and "'26.ply' could be any of" in capsys.readouterr().err
    with pytest.raises(RaydentError, match="names none of the scans: 'other"):
        plan_manifest(age_model, "file,age\nother.ply,30", to="60")


@pytest.mark.parametrize(
    ("rows", "expected_reason"),
    [
        ("a.ply,30,,\na,31,,", "more than once"),
        ("a.ply,30,16,\na.ply,31,26,", "more than once"),
        ("a.ply,1961,,", "age '1961'"),
        ("a.ply,110,,", "knows ages"),
        ("a.ply,30,,broken", "excluded in the manifest: broken"),
        ("a.ply,30,44,", "tooth 44"),
    ],
)
def test_invalid_row_rejects_only_its_scan(age_model, plan_manifest, rows, expected_reason):
    text = f"file,age,tooth,exclude\n{rows}\nb.ply,40,26,\nb.ply,40,26,"
    reason, job = plan_manifest(age_model, text, to="60")
    assert expected_reason in reason and job == (40, 60, [26])


def test_jaw_rows_select_its_teeth(model, tmp_path):
    jaw, manifest = write_jaw(tmp_path / "jaw.obj", *simulate_arch()), tmp_path / "ages.csv"
    options = TranslateOptions("old", manifest=manifest, overwrite=True)
    for rows, tooth, expected_teeth, expected_rejections in [
        ("jaw,20,,", None, [16, 26], []),
        ("jaw,20,26,\njaw,20,16,crown\njaw,20,18,", None, [26], [16, 18]),
        ("jaw,20,26,\njaw,20,17,", FdiNumber(16), [26], [17]),
    ]:
        manifest.write_text(f"file,age,tooth,exclude\n{rows}")
        changes, rejections = translate_files(
            model, [jaw], tmp_path / "out", replace(options, tooth=tooth)
        )
        assert [change["tooth"] for change in changes] == expected_teeth
        assert [rejection.tooth.number for rejection in rejections] == expected_rejections
