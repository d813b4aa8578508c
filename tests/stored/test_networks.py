"""Format 1 models, one per network, written by raydent 0.2.0 from simulated teeth.

Each `expected.npz` holds an input (`young`) and 0.2.0's translations of it in both directions
(`old`, `reverse`). Training ran for a few steps only, so some tensors were then rescaled or
randomized to affect the output, and LOGAN's decoder was quantized to compress.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

import raydent

TOLERANCE_MM = 0.005


@pytest.mark.parametrize("network", ["logan", "cyclegan", "age", "vfnet-paper", "ddib-paper"])
def test_format_1_model_reproduces_released_translations(network, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"format-1-{network}.zip"), tmp_path)
    arrays = np.load(tmp_path / "expected.npz")
    model = raydent.load(tmp_path / "model")
    young, old = (20, 70) if network == "age" else ("young", "old")
    for key, source, target in [("old", young, old), ("reverse", old, young)]:
        translated = model.translate(arrays["young"], to=target, source=source)
        assert np.abs(arrays[key] - arrays["young"]).max() > 20 * TOLERANCE_MM
        assert np.abs(translated - arrays[key]).max() < TOLERANCE_MM
