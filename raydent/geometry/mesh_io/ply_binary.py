"""Locate the records of a binary PLY file. List properties require a sequential scan."""

import numpy as np
from numba import njit

from raydent.errors import ScanError
from raydent.geometry.mesh_io.ply_header import PlyColumn, PlyElement, PlyHeader, PlyTables
from raydent.geometry.surface import IndexArray


def parse_binary_tables(data: bytes, header: PlyHeader) -> PlyTables:
    """Locate every property of `header` in `data`. Raises `ScanError` if truncated or padded."""
    tables: PlyTables = {}
    offset = header.size_bytes
    for element in header.elements:
        tables[element.name], offset = _parse_element(data, offset, element)
    if data[offset:] not in (b"", b"\n", b"\r\n"):
        raise ScanError(f"is padded: {len(data) - offset:,} bytes follow its last record")
    return tables


def _parse_element(
    data: bytes, offset: int, element: PlyElement
) -> tuple[dict[str, PlyColumn], int]:
    properties = element.properties
    if offset + element.count * sum(prop.min_size_bytes for prop in properties) > len(data):
        raise _make_truncation_error(element)
    length_dtypes = [prop.length_dtype for prop in properties]
    prefix_sizes = np.array([0 if dtype is None else dtype.itemsize for dtype in length_dtypes])
    item_sizes = np.array([prop.dtype.itemsize for prop in properties])
    is_big_endian = any(dtype is not None and dtype.str[0] == ">" for dtype in length_dtypes)
    offsets = _scan_records(
        np.frombuffer(data, np.uint8),
        offset,
        element.count,
        prefix_sizes,
        item_sizes,
        is_big_endian,
    )
    if len(offsets) == 0:
        raise _make_truncation_error(element)
    table = {}
    for index, prop in enumerate(properties):
        starts, ends = (
            offsets[:-1][index :: len(item_sizes)],
            offsets[index + 1 :: len(item_sizes)],
        )
        if prop.length_dtype is None:
            table[prop.name] = PlyColumn(prop.dtype, starts, None)
        else:
            starts = starts + prefix_sizes[index]
            table[prop.name] = PlyColumn(prop.dtype, starts, (ends - starts) // item_sizes[index])
    return table, int(offsets[-1])


@njit(cache=True, nogil=True)
def _scan_records(
    data: IndexArray,
    offset: int,
    record_count: int,
    prefix_sizes: IndexArray,
    item_sizes: IndexArray,
    is_big_endian: bool,
) -> IndexArray:
    """Return each record's property offsets, then the end offset; empty if `data` is truncated.

    Property i is a length prefix of `prefix_sizes[i]` bytes (0 for a scalar), followed by items of
    `item_sizes[i]` bytes.
    """
    offsets = np.empty(record_count * len(item_sizes) + 1, np.int32)
    for record in range(record_count):
        for index, prefix_size in enumerate(prefix_sizes):
            offsets[record * len(item_sizes) + index] = offset
            length = 0 if prefix_size else 1
            for byte in data[offset : offset + prefix_size][:: 1 if is_big_endian else -1]:
                length = min(256 * length + byte, len(data))
            offset += prefix_size + length * item_sizes[index]
            if offset > len(data):
                return offsets[:0]
    offsets[-1] = offset
    return offsets


def _make_truncation_error(element: PlyElement) -> ScanError:
    return ScanError(
        f"is truncated: it ends before the {element.count:,} {element.name} records "
        "that its header declares"
    )
