"""Output directories that earlier releases wrote."""

import shutil
from pathlib import Path

import raydent
from raydent.model.file_translation import translate_files
from raydent.model.translation_jobs import TranslateOptions

STORED_DIRECTORY = Path(__file__).parent


def test_released_translation_is_recognized_as_the_same_job(tmp_path):
    for name in ("format-1.zip", "translate-0.2.0.zip"):
        shutil.unpack_archive(STORED_DIRECTORY / name, tmp_path)
    model, scans = raydent.load(tmp_path / "model"), [tmp_path / "young.xyz"]
    (row,), rejections = translate_files(model, scans, tmp_path / "aged", TranslateOptions("old"))
    assert rejections == [] and row["volume_low_mm3"] is None
    header, _ = (tmp_path / "aged/changes.csv").read_text().splitlines()
    assert header.endswith("trained_on,volume_low_mm3,volume_high_mm3,scanned_fraction")
