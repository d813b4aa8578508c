"""Tests on the scans in the directory that RAYDENT_REAL_DATA names."""

import os
from pathlib import Path

import pytest

from raydent.errors import ScanError
from raydent.geometry.mesh_io import SCAN_SUFFIXES, read_scan


@pytest.mark.skipif("RAYDENT_REAL_DATA" not in os.environ, reason="RAYDENT_REAL_DATA is not set")
def test_real_files_round_trip_or_are_rejected_as_empty():
    paths = Path(os.environ["RAYDENT_REAL_DATA"]).rglob("*")
    scans = [path for path in paths if path.suffix.lower() in SCAN_SUFFIXES]
    assert scans
    for path in scans:
        if path.stem == "empty":
            with pytest.raises(ScanError, match="is empty"):
                read_scan(path)
        else:
            scan = read_scan(path)
            assert scan.serialize_with_vertices(scan.surface.vertices) == path.read_bytes(), path
