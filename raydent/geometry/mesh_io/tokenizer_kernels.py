"""Numba kernels over a text file's bytes, which must be lower case and end in spaces."""

import numpy as np
from numba import njit

from raydent.geometry.surface import BoolArray, FloatArray, IndexArray

_SPACE, _NEWLINE, _MINUS, _POINT, _ZERO = b" \n-.0"
_MAX_EXACT_DIGITS = 15
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MAX_EXACT_DIGITS + 1)])


@njit(cache=True, nogil=True)
def count_tokens(text: IndexArray) -> int:
    """Return the number of whitespace-separated tokens in `text`."""
    count = int(text[0] > _SPACE)
    for offset in range(1, len(text)):
        count += (text[offset] > _SPACE) & (text[offset - 1] <= _SPACE)
    return count


@njit(cache=True, nogil=True)
def find_tokens(text: IndexArray, count: int) -> tuple[IndexArray, IndexArray, BoolArray]:
    """Return the start and end offsets of the `count` tokens, and whether each starts a line."""
    starts, ends = np.empty(count, np.int32), np.empty(count, np.int32)
    is_line_start = np.zeros(count, np.bool_)
    offset = 0
    for index in range(count):
        is_line_start[index] = index == 0
        while text[offset] <= _SPACE:
            is_line_start[index] |= text[offset] == _NEWLINE
            offset += 1
        starts[index] = offset
        while text[offset] > _SPACE:
            offset += 1
        ends[index] = offset
    return starts, ends, is_line_start


@njit(cache=True, nogil=True)
def parse_fixed_point_decimals(
    text: IndexArray, starts: IndexArray, ends: IndexArray
) -> FloatArray:
    """Parse the tokens from `starts` to `ends` of the form -12.345, and return NaN for the rest.

    The mantissa and the power of ten are both exact, so the quotient is correctly rounded.
    """
    values = np.full(len(starts), np.nan)
    for index in range(len(starts)):
        is_negative = text[starts[index]] == _MINUS
        mantissa, digit_count, point_position = 0, 0, -1
        for byte in text[starts[index] + is_negative : ends[index]]:
            if _ZERO <= byte <= _ZERO + 9 and digit_count < _MAX_EXACT_DIGITS:
                mantissa, digit_count = 10 * mantissa + (byte - _ZERO), digit_count + 1
            elif byte == _POINT and point_position < 0:
                point_position = digit_count
            else:
                digit_count = 0
                break
        if digit_count:
            magnitude = (
                mantissa / _POWERS_OF_TEN[0 if point_position < 0 else digit_count - point_position]
            )
            values[index] = -magnitude if is_negative else magnitude
    return values
