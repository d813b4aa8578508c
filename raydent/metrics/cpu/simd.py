"""Sixteen float32 values as one numba value.

Numba's loop vectorizer cannot handle a minimum that carries its index, which is the inner loop of
every kernel here. LLVM maps these vectors onto whatever the processor has: AVX-512, AVX2 or NEON.
Arithmetic mixes lanes and scalars freely, and nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANE_COUNT = 16

# "contract" allows fused multiply-adds and nothing else: the certificates rely on IEEE rounding.
compile_kernel: Any = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
compile_inline: Any = njit(inline="always")
_intrinsic: Any = intrinsic  # its own hints count the typing context as an argument

_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_INDICES = ir.VectorType(ir.IntType(32), LANE_COUNT)


class Float32x16(types.Type):
    """The numba type of an LLVM vector of 16 float32 values."""

    def __init__(self) -> None:
        super().__init__(name="Float32x16")


_FLOAT32X16 = Float32x16()
register_model(Float32x16)(
    lambda manager, value_type: models.PrimitiveModel(manager, value_type, _VECTOR)
)


def _emit_shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(_INDICES, order))


def _as_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _FLOAT32X16:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    first = builder.insert_element(_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
    return _emit_shuffle(builder, first, [0] * LANE_COUNT)


def _create_intrinsic(emit: Callable[..., Any], return_type: Any = _FLOAT32X16) -> Any:
    """Turn `emit(builder, *vectors)` into a function that kernels can call."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_vector(context, builder, *pair) for pair in pairs))

    by_arity = {
        1: lambda _, a: (return_type(a), generate_code),
        2: lambda _, a, b: (return_type(a, b), generate_code),
        4: lambda _, a, b, c, d: (return_type(a, b, c, d), generate_code),
    }
    return intrinsic(by_arity[emit.__code__.co_argcount - 1])


def _emit_select_if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _emit_minimum(builder: Any, a: Any, b: Any) -> Any:
    return _emit_select_if_less(builder, a, b, a, b)


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return _emit_select_if_less(builder, b, a, a, b)


def _emit_reduction(builder: Any, vector: Any, combine: Callable[..., Any]) -> Any:
    for stride in (8, 4, 2, 1):
        swapped = _emit_shuffle(builder, vector, [lane ^ stride for lane in range(LANE_COUNT)])
        vector = combine(builder, vector, swapped)
    return builder.extract_element(vector, ir.IntType(32)(0))


def _emit_sqrt(builder: Any, vector: Any) -> Any:
    value_type = ir.FunctionType(_VECTOR, [_VECTOR])
    function = cgutils.get_or_insert_function(
        builder.module, value_type, f"llvm.sqrt.v{LANE_COUNT}f32"
    )
    return builder.call(function, [vector])


def _emit_less_equal(builder: Any, a: Any, b: Any) -> Any:
    bits = builder.bitcast(builder.fcmp_ordered("<=", a, b), ir.IntType(LANE_COUNT))
    return builder.zext(bits, ir.IntType(64))


broadcast_scalar = _create_intrinsic(lambda builder, value: value)
sqrt = _create_intrinsic(_emit_sqrt)
minimum = _create_intrinsic(_emit_minimum)
maximum = _create_intrinsic(_emit_maximum)
select_if_less = _create_intrinsic(_emit_select_if_less)
reduce_min = _create_intrinsic(
    lambda builder, lanes: _emit_reduction(builder, lanes, _emit_minimum), types.float32
)
reduce_max = _create_intrinsic(
    lambda builder, lanes: _emit_reduction(builder, lanes, _emit_maximum), types.float32
)
compare_less_equal = _create_intrinsic(
    _emit_less_equal, types.int64
)  # bit k is set where a[k] <= b[k]


def _overload_operator(symbol: Any, instruction: str) -> None:
    apply = _create_intrinsic(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )
    overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if _FLOAT32X16 in (a, b) else None)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")


def _emit_address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [values[1]])


@_intrinsic
def load_vector(_: Any, array: Any, row: Any) -> Any:
    """Row `row` of a contiguous float32 array, read as if its shape were (-1, LANE_COUNT)."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, values), align=4)

    return _FLOAT32X16(array, types.intp), generate_code


@_intrinsic
def store_vector(_: Any, array: Any, row: Any, lanes: Any) -> Any:
    """Write `lanes` to row `row`: the inverse of `load_vector`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _emit_address(context, builder, signature, values), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, lanes), generate_code


@_intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    """The index of the lowest set bit."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], ir.IntType(1)(0))

    return types.int64(types.int64), generate_code
