"""The order of domains, and the bands that `prepare` fits to a cohort's ages."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from raydent.data.age_bands import DEFAULT_BANDS, AgeBands
from raydent.data.domains import apply_default_bands, resolve_domains
from raydent.data.manifest import ManifestEntry


def build_entries(ages_by_group):
    """The group None gives each age its default band."""
    return [
        ManifestEntry(
            f"{group}{index}.ply",
            f"{group}{index}",
            age,
            group or DEFAULT_BANDS.find_domain(age),
            split="train",
        )
        for group, ages in ages_by_group.items()
        for index, age in enumerate(ages)
    ]


def resolve_groups(ages_by_group, bands=DEFAULT_BANDS):
    return resolve_domains(build_entries(ages_by_group), bands, Path("ages.csv"))


@pytest.mark.parametrize(
    "names", [("18-25", "63+"), ("juvenile", "adult"), ("B", "A"), ("young", "elderly")]
)
def test_ages_order_groups_of_any_name(names):
    domains = resolve_groups({names[1]: [63, 70, 84, None], names[0]: [18, 21, 25.5]})
    assert (domains.names, domains.by_age) == (list(names), True)
    assert domains.age_limits == [(None, 26), (62, None)]


def test_group_named_as_a_range_has_that_range():
    domains = resolve_groups({"18-30": [18, 20, 21], "55+": [70, 72, 75]})
    assert domains.age_limits == [(None, 31), (54, None)]


def test_adjacent_age_groups_meet_halfway():
    domains = resolve_groups({"a": range(61, 80), "b": range(41, 61), "c": range(18, 41)})
    assert (domains.names, domains.by_age) == (["c", "b", "a"], True)
    assert domains.age_limits == [(None, 40.5), (40.5, 60.5), (60.5, None)]


@pytest.mark.parametrize("patient_count", [5, 20, 500])
def test_groups_with_incidental_ages_are_not_by_age(patient_count):
    rng = np.random.default_rng(0)
    for _ in range(20):
        ages, other_ages = rng.uniform(15, 70, (2, patient_count))
        teenage_ages = rng.uniform(13, 14, patient_count)
        for groups in (
            {"attachment": ages, "clean": other_ages},
            {"first": ages, "second": ages + 6},
            {"attachment": teenage_ages, "clean": teenage_ages + 2},
        ):
            domains = resolve_groups(groups)
            assert (domains.names, domains.by_age) == (sorted(groups), False)


@pytest.mark.parametrize("bands", [DEFAULT_BANDS, AgeBands.from_string("a:-30,b:50-")])
@pytest.mark.parametrize("names", [("young", "old"), ("Young", "OLD")])
def test_young_and_old_keep_their_meaning_without_ages(names, bands):
    domains = resolve_groups({name: [None] * 3 for name in reversed(names)}, bands)
    assert (domains.names, domains.by_age) == (list(names), True)


@pytest.mark.parametrize(
    ("repeat_count", "expected_bands"), [(1, "young:-42.5,old:42.5-"), (3, "young:-36.5,old:48.5-")]
)
def test_bands_are_fitted_to_ages_25_to_60(repeat_count, expected_bands, capsys):
    entries, bands = apply_default_bands(build_entries({None: [*range(25, 61)] * repeat_count}))
    assert bands == AgeBands.from_string(expected_bands)
    assert f"using --bands {expected_bands}" in capsys.readouterr().err
    assert resolve_domains(entries, bands, Path("ages.csv")).names == ["young", "old"]


def test_default_bands_stay_for_groups_narrow_ages_and_missing_files():
    missing_entries = [
        replace(entry, rejection_reason="is missing") for entry in build_entries({None: [70] * 3})
    ]
    for entries in (
        build_entries({None: range(18, 80)}),
        build_entries({None: range(18, 25)}),
        build_entries({"a": range(30, 50), "b": range(30, 50)}),
        build_entries({None: range(18, 50)}) + missing_entries,
    ):
        assert apply_default_bands(entries) == (entries, DEFAULT_BANDS)
