"""The header of a PLY file: its encoding, elements and properties."""

import re
from dataclasses import dataclass, field

import numpy as np

from raydent.errors import ScanError
from raydent.geometry.surface import IndexArray, check_element_count

_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_DTYPE_CODES = {
    **{"char": "i1", "short": "i2", "int": "i4", "float": "f4", "double": "f8"},
    **{"uchar": "u1", "ushort": "u2", "uint": "u4", "float32": "f4", "float64": "f8"},
    **{
        f"{sign}int{8 * size}": f"{sign or 'i'}{size}"
        for sign in ("", "u")
        for size in (1, 2, 4, 8)
    },
}
_MAX_HEADER_BYTES = 1 << 16


@dataclass(frozen=True)
class PlyProperty:
    """A scalar or, if it has a `length_dtype`, a length-prefixed list."""

    name: str
    dtype: np.dtype
    length_dtype: np.dtype | None = None

    @property
    def min_size_bytes(self) -> int:
        """The binary size of the scalar, or of an empty list."""
        return (self.dtype if self.length_dtype is None else self.length_dtype).itemsize


@dataclass(frozen=True)
class PlyElement:
    """A named table of `count` records."""

    name: str
    count: int
    properties: list[PlyProperty] = field(default_factory=list)


@dataclass(frozen=True)
class PlyHeader:
    """A parsed header. The records start at byte offset `size_bytes`."""

    is_text: bool
    size_bytes: int
    elements: list[PlyElement]


@dataclass(frozen=True, eq=False)
class PlyColumn:
    """One property of all records: the offset of each first value, and any list lengths."""

    dtype: np.dtype
    offsets: IndexArray
    lengths: IndexArray | None


PlyTables = dict[str, dict[str, PlyColumn]]  # By element, then by property.


def parse_header(data: bytes) -> PlyHeader:
    """Parse the header of the PLY file `data`. Raises `ScanError` if invalid or over a limit."""
    if not re.match(rb"(?i)(\xef\xbb\xbf)?\s*ply\s", data[:64]):
        raise ScanError("is not a PLY file: it does not begin with 'ply'")
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r?\n|\r|\Z)", data[:_MAX_HEADER_BYTES])
    if end is None:
        raise ScanError("is truncated: its header has no 'end_header'")
    encoding = None
    elements: list[PlyElement] = []
    for raw_line in data[: end.start()].splitlines():
        line = raw_line.decode("ascii", errors="replace").lower()
        try:
            match line.split():
                case ["format", name, *_] if name in _BYTE_ORDERS and encoding is None:
                    encoding = name
                case ["element", name, count] if count.isdigit():
                    elements.append(PlyElement(name, int(count)))
                case ["property", *description] if encoding is not None:
                    elements[-1].properties.append(
                        _parse_property(description, _BYTE_ORDERS[encoding])
                    )
                case ["format" | "element" | "property", *_]:
                    raise ValueError
        except ValueError, LookupError:
            raise ScanError(f"has a header line that is not valid PLY: {line[:60]!r}") from None
    for element in elements:
        element_name = {"vertex": "vertices", "face": "faces"}.get(element.name)
        if element_name:
            check_element_count(element.count, element_name)
    # An element without properties occupies no bytes, whatever its count.
    return PlyHeader(
        encoding == "ascii", end.end(), [element for element in elements if element.properties]
    )


def _parse_property(description: list[str], byte_order: str) -> PlyProperty:
    match description:
        case [item_type, name]:
            return PlyProperty(name, np.dtype(byte_order + _DTYPE_CODES[item_type]))
        case ["list", length_type, item_type, name] if "f" not in _DTYPE_CODES[length_type]:
            types = (
                np.dtype(byte_order + _DTYPE_CODES[type_name])
                for type_name in (item_type, length_type)
            )
            return PlyProperty(name, *types)
    raise ValueError
