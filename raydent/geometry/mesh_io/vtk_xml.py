"""VTK's XML container: arrays as text, as base64, or appended, with or without compression."""

import base64
import bisect
import copy
import lzma
import re
import zlib
from collections.abc import Callable, Mapping
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from raydent.errors import ScanError
from raydent.geometry.surface import MAX_ELEMENT_COUNTS

_MAX_ARRAY_BYTES = 256_000_000  # After decompression.
_MAX_BLOCKS = 1_000_000
_MAX_MARKUP_CHARACTERS = 100_000
_MAX_ARRAY_VALUES = 3 * MAX_ELEMENT_COUNTS["faces"]
_BLOCK_BYTES = 2**15
_CODECS: dict[str, tuple[Callable[[bytes], bytes], Callable[[], Any]]] = {
    "vtkZLibDataCompressor": (zlib.compress, zlib.decompressobj),
    "vtkLZMADataCompressor": (lzma.compress, lzma.LZMADecompressor),
}
_APPENDED_END_TAG = b"</AppendedData>"


class VtkXml:
    """The parsed VTK XML file `data`. Raises `ScanError` if it is unsupported or over a limit."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        start_tag = re.search(rb"<AppendedData[^<>]{0,99}>\s*_", data)
        # Raw appended bytes are not XML, so they are removed before parsing.
        end = data.rindex(_APPENDED_END_TAG) if start_tag else 0
        self._appended = data[start_tag.end() : end] if start_tag else b""
        self._is_raw = bool(start_tag and b"raw" in start_tag[0])
        xml = data[: start_tag.end()] + data[end:] if start_tag else data
        if b"<!DOCTYPE" in xml or b"\0" in xml:
            raise ScanError("is not a VTK XML file")
        if sum(map(xml.count, (b"<", b'"', b"'"))) > _MAX_MARKUP_CHARACTERS:
            raise ScanError(
                f"has too many XML tags and quotes; the limit is {_MAX_MARKUP_CHARACTERS:,}"
            )
        self.root = ElementTree.fromstring(xml)
        self._array_offsets = sorted(
            {int(element.get("offset", 0)) for element in self.root.iter()}
        )
        self._is_big_endian = self.root.get("byte_order") == "BigEndian"
        self._header_dtype = self._parse_dtype(self.root.get("header_type", "UInt32"))
        self._codec = self.root.get("compressor")
        if self._codec and self._codec not in _CODECS:
            raise ScanError(f"is compressed by {self._codec[:40]}; save it with zlib or none")

    def read_array(self, element: Element) -> NDArray:
        """Return the values of the DataArray `element`, flattened."""
        dtype = self._parse_dtype(element.attrib["type"])
        if element.get("format") == "ascii":
            values = np.fromstring((element.text or "").strip(), sep=" ")
        elif element.get("format") == "appended":
            payload = self._get_appended_bytes(element)
            payload = payload if self._is_raw else _decode_base64(payload)
            values = np.frombuffer(self._decode_payload(payload), dtype)
        else:
            payload = _decode_base64((element.text or "").encode())
            values = np.frombuffer(self._decode_payload(payload), dtype)
        if len(values) > _MAX_ARRAY_VALUES:
            raise ScanError(f"is too large: an array has {len(values):,} values")
        return values.astype(dtype, copy=False)

    def replace_arrays(self, arrays: Mapping[Element, NDArray]) -> bytes:
        """Return the file with the values in `arrays`, each in its element's original encoding."""
        root, appended = copy.deepcopy(self.root), bytearray()
        for old, new in list(zip(self.root.iter(), root.iter(), strict=True)):
            is_appended = old.get("format") == "appended"
            if old in arrays:
                payload = self._encode_array(old, arrays[old])
                new.attrib = {k: v for k, v in new.items() if not k.startswith("Range")}
                new[:] = []  # Child elements hold cached ranges, which are stale too.
                new.text = None if is_appended else payload.decode()
            elif is_appended:
                payload = self._get_appended_bytes(old)
            if is_appended:
                new.set("offset", str(len(appended)))
                appended += payload if self._is_raw else payload.strip()
        xml = b'<?xml version="1.0"?>\n' + ElementTree.tostring(root) + b"\n"
        return xml.replace(_APPENDED_END_TAG, appended + b"\n" + _APPENDED_END_TAG)

    def _parse_dtype(self, name: str) -> np.dtype:
        if not re.fullmatch(r"U?Int(8|16|32|64)|Float(32|64)", name):
            raise ValueError(f"an array is of type {name[:20]!r}")
        return np.dtype(name.lower()).newbyteorder(">" if self._is_big_endian else "<")

    def _get_appended_bytes(self, element: Element) -> bytes:
        start = int(element.attrib["offset"])
        next_index = bisect.bisect(self._array_offsets, start)
        return self._appended[
            start : self._array_offsets[next_index]
            if next_index < len(self._array_offsets)
            else None
        ]

    def _decode_payload(self, payload: bytes) -> bytes:
        item_size = self._header_dtype.itemsize
        size_or_count = int(np.frombuffer(payload, self._header_dtype, 1)[0])
        if not self._codec:
            return payload[item_size : item_size + size_or_count]
        if size_or_count > _MAX_BLOCKS:
            raise ValueError(f"an array has {size_or_count:,} blocks")
        header = np.frombuffer(payload, self._header_dtype, 3 + size_or_count).tolist()
        if size_or_count and not 0 < size_or_count * header[1] <= _MAX_ARRAY_BYTES:
            raise ScanError(
                f"is too large: an array decompresses to {size_or_count * header[1]:,} bytes"
            )
        blocks, start = [], len(header) * item_size
        for size in header[3:]:
            decompressor = _CODECS[self._codec][1]()
            blocks.append(decompressor.decompress(payload[start : start + size], header[1]))
            start += size
        return b"".join(blocks)

    def _encode_array(self, element: Element, values: NDArray) -> bytes:
        values = values.astype(self._parse_dtype(element.attrib["type"])).ravel()
        if element.get("format") == "ascii":
            return " ".join(map(str, values)).encode()
        body = values.tobytes()
        if self._codec:
            starts = range(0, len(body), _BLOCK_BYTES)
            blocks = [
                _CODECS[self._codec][0](body[start : start + _BLOCK_BYTES]) for start in starts
            ]
            header = [len(blocks), _BLOCK_BYTES, len(body) % _BLOCK_BYTES, *map(len, blocks)]
            segments = [np.array(header, self._header_dtype).tobytes(), b"".join(blocks)]
        else:
            segments = [np.array([len(body)], self._header_dtype).tobytes() + body]
        is_raw = self._is_raw and element.get("format") == "appended"
        return b"".join(segments if is_raw else map(base64.b64encode, segments))


def _decode_base64(text: bytes) -> bytes:
    """Decode `text`. A header and its data may be encoded separately, with padding in between."""
    if text.count(b"=") > _MAX_BLOCKS:
        raise ValueError("an array is mostly padding")
    return b"".join(map(base64.b64decode, re.findall(rb"[^=]+=*", text.strip())))
