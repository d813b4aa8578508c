"""Vectorized tokenization and number parsing of a text file."""

import codecs
import io
import re
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from raydent.errors import ScanError
from raydent.geometry.mesh_io.tokenizer_kernels import (
    count_tokens,
    find_tokens,
    parse_fixed_point_decimals,
)
from raydent.geometry.surface import BoolArray, FloatArray, IndexArray

_MAX_TOKEN_BYTES = 64
_MAX_TOKENS = 60_000_000  # Enough for an OBJ file of the maximum size, with normals.
_LINE_ENDINGS = b"\n", b"\r", b"\r\n"
_MAX_LINES = 20_000_000
_TOKENS_PER_CHUNK = 1 << 18
# How C libraries, mostly Microsoft's, print NaN and infinity: -nan(ind), 1.#QNAN0, -1.#IND00.
_NON_FINITE = re.compile(rb"[-+]?(?:nan\(\w*\)|1\.#(?:ind|inf|qnan|snan)0*)")
# Matches a `#` that starts a comment, and not the one in 1.#QNAN.
COMMENT_START_PATTERN = rb"#(?!(?<=1[.,]#)(?:IND|INF|QNAN|SNAN))"


class TokenizedText:
    """The whitespace-separated tokens of `data`, indexed from 0. Blank lines are not counted.

    Line i has `line_token_counts[i]` tokens, starting at `first_token_indices[i]`. Matches of
    `ignore_pattern` and bytes of `separators` are read as spaces, but preserved on writing. Raises
    `ScanError` for binary or UTF-16 data, or too many lines or tokens.
    """

    def __init__(
        self,
        data: bytes,
        *,
        ignore_pattern: bytes | None = None,
        separators: bytes = b"",
        decimal_comma: bool = False,
    ) -> None:
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise ScanError("is UTF-16 text; save it as UTF-8 or ASCII")
        if b"\0" in data:
            raise ScanError(
                "should be text but contains NUL bytes: it is binary, padded or damaged"
            )
        if (line_count := max(data.count(b"\n"), data.count(b"\r"))) > _MAX_LINES:
            raise ScanError(f"has {line_count:,} lines; the limit is {_MAX_LINES:,}")
        self.data = data
        self._decimal_comma = decimal_comma
        text = bytearray(b"   " + data[3:] if data.startswith(codecs.BOM_UTF8) else data)
        for match in re.finditer(ignore_pattern, data) if ignore_pattern else ():
            text[match.start() : match.end()] = b" " * len(match[0])
        source_bytes, target_bytes = b"\r" + separators, b"\n" + b" " * len(separators)
        if decimal_comma:
            source_bytes, target_bytes = source_bytes + b",", target_bytes + b"."
        text = (
            text.translate(bytes.maketrans(source_bytes, target_bytes)).lower()
            + b" " * _MAX_TOKEN_BYTES
        )
        self._text = np.frombuffer(text, np.uint8)
        token_count = count_tokens(self._text)
        if token_count > _MAX_TOKENS:
            raise ScanError(f"has {token_count:,} tokens; the limit is {_MAX_TOKENS:,}")
        self.token_offsets, self._token_ends, is_line_start = find_tokens(self._text, token_count)
        self.first_token_indices = np.flatnonzero(is_line_start)
        self.line_token_counts = np.diff(self.first_token_indices, append=token_count)

    def get_token(self, index: int) -> bytes:
        """Return the token at `index`, in lower case."""
        return self._text[self.token_offsets[index] : self._token_ends[index]].tobytes()

    def find_keyword_lines(self, keyword: bytes) -> IndexArray:
        """Return the indices of the lines whose first token is `keyword`, ignoring case."""
        starts = self.token_offsets[self.first_token_indices]
        lines = np.flatnonzero(self._token_ends[self.first_token_indices] - starts == len(keyword))
        for offset, byte in enumerate(keyword):
            lines = lines[self._text[starts[lines] + offset] == byte]
        return lines

    def get_token_indices(self, lines: IndexArray, columns: range | list[int]) -> IndexArray:
        """Return the (lines, columns) token indices. Raises `ScanError` if a line is too short."""
        line_starts = self.first_token_indices[lines]
        self.reject_invalid_tokens(
            self.line_token_counts[lines] <= max(columns),
            line_starts,
            "has too few values (truncated?)",
        )
        return line_starts[:, None] + np.asarray(columns)

    def detect_decimal_mark(self, coordinates: IndexArray) -> None:
        """Switch to decimal commas if the tokens at the indices `coordinates` contain them.

        For formats that separate values by whitespace. Raises `ScanError` if both marks occur. Read
        the faces first, so that the index 1,000 is rejected and not read as 1.
        """
        if b"," not in self.data:
            return
        offsets = np.flatnonzero(self._text == ord(","))
        # A comma that ends a token is a separator, not a decimal mark.
        offsets = offsets[self._text[offsets + 1] > ord(" ")]
        has_comma = self._contains_offset(coordinates, offsets)
        if not has_comma.any():
            return
        if self._contains_offset(coordinates, np.flatnonzero(self._text == ord("."))).any():
            cause = "has a comma in a coordinate, but the file also has decimal points"
            self.reject_invalid_tokens(
                has_comma, coordinates, f"{cause}; use one decimal mark throughout"
            )
        self._text[offsets] = ord(".")
        self._decimal_comma = True

    def read_numbers(self, indices: IndexArray) -> FloatArray:
        """Return the tokens at `indices` as float64. Raises `ScanError` for a non-numeric token."""
        flat_indices = indices.ravel()
        values = parse_fixed_point_decimals(
            self._text, self.token_offsets[flat_indices], self._token_ends[flat_indices]
        )
        unparsed = np.flatnonzero(np.isnan(values))
        for start in range(0, len(unparsed), _TOKENS_PER_CHUNK):
            chunk = unparsed[start : start + _TOKENS_PER_CHUNK]
            strings = self._gather_tokens(flat_indices[chunk])
            try:
                values[chunk] = strings.astype(np.float64)
            except ValueError:
                values[chunk] = [self._parse_token(index) for index in flat_indices[chunk]]
        return values.reshape(indices.shape)

    def read_integers(self, indices: IndexArray) -> IndexArray:
        """Return the tokens at `indices` as int64. Raises `ScanError` for a non-integer token."""
        values = self.read_numbers(indices)
        is_integer = (values == np.round(values)) & (np.abs(values) < 2**53)
        self.reject_invalid_tokens(
            ~is_integer, indices, "has a count or an index that is not an integer"
        )
        return values.astype(np.int64)

    def replace_numbers(self, indices: IndexArray, values: FloatArray) -> bytes:
        """Return the file with the tokens at `indices` replaced by `values`."""
        order = np.argsort(indices)
        file, end = io.BytesIO(), 0
        for start in range(0, len(order), _TOKENS_PER_CHUNK):
            chunk = order[start : start + _TOKENS_PER_CHUNK]
            # repr gives the shortest digits that read back as the same number.
            numbers = " ".join(map(repr, values[chunk].tolist())).encode()
            numbers = numbers.replace(b".", b",") if self._decimal_comma else numbers
            ends = [end, *self._token_ends[indices[chunk]].tolist()]
            unchanged_slices = map(
                slice, ends, self.token_offsets[indices[chunk]].tolist(), strict=False
            )
            pieces = zip(map(self.data.__getitem__, unchanged_slices), numbers.split(), strict=True)
            file.writelines(chain.from_iterable(pieces))
            end = ends[-1]
        file.write(self.data[end:])
        return file.getvalue()

    def reject_invalid_tokens(self, is_invalid: BoolArray, indices: IndexArray, cause: str) -> None:
        """Raise `ScanError` with `cause` for the first of `indices` where `is_invalid` is True."""
        if is_invalid.any():
            raise self.make_line_error(indices[is_invalid][0], cause)

    def make_line_error(self, index: int, cause: str) -> ScanError:
        """Return a `ScanError` with `cause` and the 1-based line number of the token at `index`."""
        lf_count, cr_count, crlf_count = (
            self.data.count(ending, 0, self.token_offsets[index]) for ending in _LINE_ENDINGS
        )
        line_number = 1 + lf_count + cr_count - crlf_count
        return ScanError(f"line {line_number} {cause}")

    def _contains_offset(self, indices: IndexArray, sorted_offsets: IndexArray) -> BoolArray:
        """Return whether each token at `indices` contains any of the byte offsets."""
        count_before_start = np.searchsorted(sorted_offsets, self.token_offsets[indices])
        return np.searchsorted(sorted_offsets, self._token_ends[indices]) > count_before_start

    def _parse_token(self, index: int) -> float:
        try:
            return _parse_number(self.get_token(index))
        except ValueError:
            token_text = self.data[self.token_offsets[index] : self._token_ends[index]].decode(
                errors="replace"
            )
            raise self.make_line_error(
                index, f"has {token_text!r} where a number should be"
            ) from None

    def _gather_tokens(self, indices: IndexArray) -> NDArray[np.bytes_]:
        lengths = self._token_ends[indices] - self.token_offsets[indices]
        self.reject_invalid_tokens(
            lengths > _MAX_TOKEN_BYTES, indices, "has a token too long to be a number"
        )
        width = int(lengths.max())
        token_bytes = sliding_window_view(self._text, width)[self.token_offsets[indices]]
        token_bytes *= np.arange(width) < lengths[:, None]
        return token_bytes.view(f"S{width}").ravel()


def _parse_number(token: bytes) -> float:
    return np.nan if _NON_FINITE.fullmatch(token) else float(token)


def is_number(token: bytes) -> bool:
    """Return whether the lower-case `token` is a number, including NaN and infinity."""
    try:
        _parse_number(token)
    except ValueError:
        return False
    return True


def check_line_count(actual_count: int, declared_count: int) -> None:
    """Raise `ScanError` if `actual_count` differs from the header's `declared_count` of lines."""
    if actual_count != declared_count:
        cause = "is truncated" if actual_count < declared_count else "is padded"
        raise ScanError(
            f"{cause}: its header declares {declared_count:,} lines, and {actual_count:,} follow"
        )
