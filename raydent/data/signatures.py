"""Short signatures of aligned crowns, by which a model recognizes its training teeth.

A signature is a fixed random projection of the occlusal surface. It preserves the RMS distance
between two crowns to about 9% (one standard deviation), and is too short to reconstruct one.
"""

import base64
import hashlib
from collections.abc import Iterable

import numpy as np

from raydent.geometry.surface import FloatArray
from raydent.teeth.template import Template

SIGNATURE_SIZE = 64  # Stored in models, like everything that `compute_signatures` does.


def compute_signatures(radial_maps: Iterable[FloatArray], template: Template) -> FloatArray:
    """Return one row for each map. The distance between two rows estimates theirs, in mm RMS."""
    occlusal = template.signature_mask
    weights = np.sqrt(template.area_mm2[occlusal] / template.area_mm2[occlusal].sum())
    # SHAKE gives the same signs in every release; NumPy's generators do not promise that.
    random_bytes = hashlib.shake_128(b"raydent").digest(occlusal.size * SIGNATURE_SIZE // 8)
    bits = np.unpackbits(np.frombuffer(random_bytes, np.uint8))
    signs = 2.0 * bits.reshape(*occlusal.shape, SIGNATURE_SIZE)[occlusal] - 1
    # A trimmed scan aligns slightly differently, so the rigid component is projected out.
    rigid_basis = np.linalg.qr(template.twist_jacobian[occlusal] * weights[:, None])[0]
    projection = (signs - rigid_basis @ (rigid_basis.T @ signs)) / np.sqrt(SIGNATURE_SIZE)
    projection *= (weights * template.ray_cosines[occlusal])[:, None]
    rows = [(radii - template.radii)[occlusal] @ projection for radii in radial_maps]
    return np.reshape(rows, (-1, SIGNATURE_SIZE))


def encode_signatures(signatures: FloatArray) -> str:
    """Return base64 of float16 rows, sorted so that their order does not reveal the manifest's."""
    return base64.b64encode(signatures[signatures[:, 0].argsort()].astype("<f2").tobytes()).decode()


def decode_signatures(text: str) -> FloatArray:
    """Return the (tooth_count, `SIGNATURE_SIZE`) array that `encode_signatures` wrote to `text`."""
    return np.frombuffer(base64.b64decode(text), "<f2").reshape(-1, SIGNATURE_SIZE).astype(float)
