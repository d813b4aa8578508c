"""Parse the file names of the FDI 16 Tooth Dataset, which stores each tooth twice."""

import re
from collections.abc import Sequence
from dataclasses import replace

from raydent.data.manifest import ManifestEntry
from raydent.teeth.fdi import FdiNumber

_FDI_16 = re.compile(r"(?:.*?/)??(?:(train|val|test)/)?([^/]+)_fdi16_(mesh|point_cloud)\.ply")


def apply_fdi16_layout(entries: Sequence[ManifestEntry]) -> list[ManifestEntry]:
    """Fill missing tooth, patient and split values, and reject a cloud whose mesh is listed."""
    listed_files = {entry.file for entry in entries}

    def complete_entry(entry: ManifestEntry) -> ManifestEntry:
        if not (match := _FDI_16.fullmatch(entry.file)):
            return entry
        split_directory, name, representation = match.groups()
        entry = replace(entry, tooth=entry.tooth or FdiNumber(16))
        if entry.patient == entry.file:  # The directory's split ignores the manifest's patient IDs.
            entry = replace(entry, patient=name, split=entry.split or split_directory)
        mesh_file = entry.file.removesuffix("point_cloud.ply") + "mesh.ply"
        if representation == "point_cloud" and mesh_file in listed_files:
            return entry.add_rejection_reason(f"is the same tooth as {mesh_file}")
        return entry

    return [complete_entry(entry) for entry in entries]
