"""Serialize training state, with a checksum that detects a truncated or damaged file."""

import io
import zlib
from collections.abc import Mapping
from typing import Any

import torch

CHECKPOINT_FILE = "state.pt"
_CHECKSUM_BYTES = 4


def serialize_state(state: Mapping[str, Any]) -> bytes:
    """Return `state` in torch's format, followed by its CRC-32."""
    torch.save(state, buffer := io.BytesIO())
    return (content := buffer.getvalue()) + _compute_checksum(content)


def deserialize_state(stored: bytes | None) -> dict[str, Any] | None:
    """Return the state on the CPU, or None if `stored` is None or fails its checksum."""
    if not stored:
        return None
    content, checksum = stored[:-_CHECKSUM_BYTES], stored[-_CHECKSUM_BYTES:]
    if _compute_checksum(content) != checksum:
        return None
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_BYTES)
