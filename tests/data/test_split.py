from collections import Counter

import pytest

from raydent.data.manifest import ManifestEntry
from raydent.data.split import assign_splits

COHORT = [ManifestEntry(f"{n}_{tooth}.ply", f"{n:04}") for n in range(2000) for tooth in (16, 26)]


def test_splits_have_expected_fractions_and_keep_patients_together():
    splits = [entry.split for entry in assign_splits(COHORT)]
    assert splits[::2] == splits[1::2]
    fractions = {split: count / len(splits) for split, count in Counter(splits).items()}
    assert fractions == pytest.approx({"train": 0.70, "val": 0.15, "test": 0.15}, abs=0.03)


def test_adding_or_reordering_scans_preserves_splits():
    assert assign_splits(COHORT[::-7]) == assign_splits(COHORT)[::-7]


@pytest.mark.parametrize(
    ("stated_split", "expected_split"), [("Training", "train"), ("validation", "val")]
)
def test_stated_split_applies_to_all_rows_of_patient(stated_split, expected_split):
    entries = assign_splits([ManifestEntry("a", "p"), ManifestEntry("b", "p", split=stated_split)])
    assert [entry.split for entry in entries] == [expected_split, expected_split]


def test_patient_with_two_splits_is_rejected():
    rows = [
        ManifestEntry("a", "p", split="train"),
        ManifestEntry("b", "p", split="test"),
        ManifestEntry("c", "p"),
    ]
    *conflicting_entries, other_entry = assign_splits([*rows, ManifestEntry("d", "q")])
    assert all(
        entry.split is None and "(test, train)" in entry.rejection_reason
        for entry in conflicting_entries
    )
    assert other_entry.rejection_reason is None
