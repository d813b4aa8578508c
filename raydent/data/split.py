"""Split by patient: one patient's teeth are correlated, so they must all be in one split."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from raydent.data.manifest import ManifestEntry, parse_split
from raydent.progress import print_message

SPLITS = ("train", "val", "test")


def assign_splits(entries: Sequence[ManifestEntry]) -> list[ManifestEntry]:
    """Assign each entry its patient's split: the one stated on any row, or else by hash.

    The entries of a patient with several stated splits are rejected.
    """
    stated_splits = defaultdict(set)
    for entry in entries:
        if entry.split is not None:
            stated_splits[entry.patient].add(parse_split(entry.split))
    assigned_entries = []
    for entry in entries:
        splits = sorted(stated_splits[entry.patient]) or [_select_split_by_hash(entry.patient)]
        if len(splits) == 1:
            assigned_entries.append(replace(entry, split=splits[0]))
        else:
            problem = f"its patient is given more than one split ({', '.join(splits)})"
            assigned_entries.append(replace(entry, split=None).add_rejection_reason(problem))
    return assigned_entries


def merge_duplicate_patient_splits(
    entries: Sequence[ManifestEntry], pairs: Sequence[tuple[int, int]]
) -> list[ManifestEntry]:
    """Assign one split to patients who share a tooth, as each index pair in `pairs` does.

    It is the earliest of their splits, since the template may be fitted to the training teeth.
    """
    from scipy.cluster.hierarchy import DisjointSet

    splits = {entry.patient: entry.split for entry in entries if entry.split}
    patient_sets = DisjointSet(splits)
    for first, second in ((entries[a], entries[b]) for a, b in pairs):
        if patient_sets.merge(first.patient, second.patient):
            print_message(
                f"{first.name} and {second.name} are the same tooth, so patients {first.patient} "
                f"and {second.patient} are assigned to one split"
            )
    for patients in patient_sets.subsets():
        splits |= dict.fromkeys(
            patients, min((splits[patient] for patient in patients), key=SPLITS.index)
        )
    return [replace(entry, split=splits.get(entry.patient)) for entry in entries]


def _select_split_by_hash(patient: str) -> str:
    """Split 70/15/15 by `patient` alone, so that adding or reordering scans changes no split."""
    digest = hashlib.sha256(patient.casefold().encode()).digest()
    fraction = int.from_bytes(digest[:8], "big") / 2**64
    return "train" if fraction < 0.70 else "val" if fraction < 0.85 else "test"
