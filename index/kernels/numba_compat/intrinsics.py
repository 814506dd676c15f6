"""Operations that kernels cannot express in Python, written as LLVM IR. `simd.py` and `jit.py` export them.

An `@intrinsic` receives Numba's typing context and its arguments' types, and returns a signature and a code generator.
Kernels call it without the first parameter. `simd.py` defines lanes and tiles.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
LINE_BYTES = 64  # the size of LANES float32 values, and of a cache line

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_FLOAT_VECTOR, _INT_VECTOR = ir.VectorType(_FLOAT, LANES), ir.VectorType(_INT, LANES)
_SHORT_VECTOR = ir.VectorType(ir.IntType(16), 2 * LANES)
_FASTMATH_FLAGS = ("contract", "nsz")


@functools.cache
def has_cpu_feature(name: str) -> bool:
    """Return whether Numba's target CPU has the LLVM feature `name`, such as "avx2"."""
    _triple, _name, features = cpu_target.target_context.codegen().magic_tuple()
    return f"+{name}" in features.split(",")


class _LanesType(types.Type):
    """The Numba type of LANES float32 values."""


_LANES_TYPE = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOAT_VECTOR)


def _emit_shuffle(builder: Any, left: Any, right: Any, indices: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, len(indices)), list(indices)))


def _emit_broadcast(builder: Any, scalar: Any, length: int = LANES) -> Any:
    vector = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, length), None), scalar, _INT(0))
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT, length), [0] * length))


def _make_constant(value: float) -> Any:
    return ir.Constant(_FLOAT_VECTOR, [float(np.float32(value))] * LANES)


def _emit_pointer(builder: Any, address: Any, offset: Any, *, value_type: Any = _FLOAT_VECTOR) -> Any:
    byte = builder.gep(builder.inttoptr(address, ir.IntType(8).as_pointer()), [offset])
    return builder.bitcast(byte, value_type.as_pointer())


def _build_lanewise(result_type: Any, argument_types: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """Return the signature and code generator of `emit(builder, *arguments)`, repeated for each element of a tile."""
    tile_length = max((len(arg_type) for arg_type in argument_types if isinstance(arg_type, types.UniTuple)), default=0)
    return_type = types.UniTuple(result_type, tile_length) if tile_length and result_type != types.void else result_type

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def get_operand(arg_type: Any, value: Any, index: int) -> Any:
            if isinstance(arg_type, types.UniTuple):
                arg_type, value = arg_type.dtype, builder.extract_value(value, index)
            if isinstance(arg_type, types.Float):
                return _emit_broadcast(builder, context.cast(builder, value, arg_type, types.float32))
            return context.cast(builder, value, arg_type, types.int64) if isinstance(arg_type, types.Integer) else value

        results = [
            emit(
                builder,
                *(get_operand(arg_type, value, index) for arg_type, value in zip(argument_types, values, strict=True)),
            )
            for index in range(tile_length or 1)
        ]
        if result_type == types.void:
            return context.get_dummy_value()
        return context.make_tuple(builder, return_type, results) if tile_length else results[0]

    return return_type(*argument_types), build


def _emit_select_greater(builder: Any, value: Any, threshold: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", value, threshold), if_true, if_false)


def _emit_fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_FASTMATH_FLAGS), c, flags=_FASTMATH_FLAGS)


@intrinsic
def make_zeros(_: Any, template: Any) -> Any:
    """Return zero lanes, or a tile of them if `template` is a tile."""
    return _build_lanewise(_LANES_TYPE, (template,), lambda builder, _: _make_constant(0))


@intrinsic
def load_lanes(_: Any, address: Any, offset: Any) -> Any:
    """Load the lanes at `address + offset`."""
    return _build_lanewise(
        _LANES_TYPE,
        (address, offset),
        lambda builder, *location: builder.load(_emit_pointer(builder, *location), align=4),
    )


@intrinsic
def load_broadcast(_: Any, address: Any, offset: Any) -> Any:
    """Load the float32 at `address + offset` into every lane."""
    return _build_lanewise(
        _LANES_TYPE,
        (address, offset),
        lambda builder, *location: _emit_broadcast(
            builder, builder.load(_emit_pointer(builder, *location, value_type=_FLOAT))
        ),
    )


@intrinsic
def store_lanes(_: Any, address: Any, offset: Any, lanes: Any) -> Any:
    """Store `lanes` at `address + offset`."""
    return _build_lanewise(
        types.void,
        (address, offset, lanes),
        lambda builder, address, offset, value: builder.store(value, _emit_pointer(builder, address, offset), align=4),
    )


@intrinsic
def accumulate_lanes(_: Any, address: Any, offset: Any, lanes: Any) -> Any:
    """Add `lanes` to the values at `address + offset`. An address that is repeated in a tile receives each addend."""

    def emit(builder: Any, address: Any, offset: Any, value: Any) -> None:
        pointer = _emit_pointer(builder, address, offset)
        builder.store(builder.fadd(builder.load(pointer, align=4), value, flags=_FASTMATH_FLAGS), pointer, align=4)

    return _build_lanewise(types.void, (address, offset, lanes), emit)


@intrinsic
def prefetch(_: Any, address: Any, offset: Any) -> Any:
    """Prefetch the cache line at `address + offset`."""

    def emit(builder: Any, *location: Any) -> None:
        pointer = _emit_pointer(builder, *location, value_type=ir.IntType(8))
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INT(0), _INT(3), _INT(1)])

    return _build_lanewise(types.void, (address, offset), emit)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c`."""
    return _build_lanewise(_LANES_TYPE, (a, b, c), _emit_fma)


def _call_x86_intrinsic(builder: Any, name: str, result_type: Any, *operands: Any) -> Any:
    function_type = ir.FunctionType(result_type, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.x86.{name}"), operands)


def _emit_paired_products(builder: Any, instruction: str, operand_bits: int, a: Any, b: Any) -> Any:
    """Apply `pmadd.ub.sw` or `pmadd.wd`, which multiply integers and add adjacent products at twice the width.

    Without AVX-512, each half of the lanes takes one AVX2 instruction.
    """
    count = LANES * 32 // operand_bits
    a, b = (builder.bitcast(operand, ir.VectorType(ir.IntType(operand_bits), count)) for operand in (a, b))
    wide_type = ir.IntType(2 * operand_bits)
    if has_cpu_feature("avx512bw"):
        name = {"pmadd.ub.sw": "pmaddubs.w", "pmadd.wd": "pmaddw.d"}[instruction]
        return _call_x86_intrinsic(builder, f"avx512.{name}.512", ir.VectorType(wide_type, count // 2), a, b)
    halves = [
        _call_x86_intrinsic(
            builder,
            f"avx2.{instruction}",
            ir.VectorType(wide_type, count // 4),
            *(_emit_shuffle(builder, operand, operand, range(start, start + count // 2)) for operand in (a, b)),
        )
        for start in (0, count // 2)
    ]
    return _emit_shuffle(builder, halves[0], halves[1], range(count // 2))


@intrinsic
def multiply_add_bytes(_: Any, a: Any, b: Any, sums: Any) -> Any:
    """Return `sums + a . b`, where a lane is four uint8 in `a` and four int8 in `b`. It needs AVX2 or better.

    With AVX-512 VNNI, a lane of `sums` is one int32. Otherwise it is two int16 that wrap around, one for each pair of
    bytes, and the sum of a pair's two products must fit in an int16.
    """

    def emit(builder: Any, a: Any, b: Any, sums: Any) -> Any:
        if has_cpu_feature("avx512vnni"):
            operands = (builder.bitcast(operand, _INT_VECTOR) for operand in (sums, a, b))
            result = _call_x86_intrinsic(builder, "avx512.vpdpbusd.512", _INT_VECTOR, *operands)
        else:
            result = builder.add(
                builder.bitcast(sums, _SHORT_VECTOR), _emit_paired_products(builder, "pmadd.ub.sw", 8, a, b)
            )
        return builder.bitcast(result, _FLOAT_VECTOR)

    return _build_lanewise(_LANES_TYPE, (a, b, sums), emit)


@intrinsic
def convert_byte_sums(_: Any, sums: Any) -> Any:
    """Return the total of each lane of `sums`, which come from `multiply_add_bytes`, as float32."""

    def emit(builder: Any, value: Any) -> Any:
        if not has_cpu_feature("avx512vnni"):
            value = _emit_paired_products(builder, "pmadd.wd", 16, value, ir.Constant(_SHORT_VECTOR, [1] * 2 * LANES))
        return builder.sitofp(builder.bitcast(value, _INT_VECTOR), _FLOAT_VECTOR)

    return _build_lanewise(_LANES_TYPE, (sums,), emit)


@intrinsic
def compute_sigmoid(_: Any, lanes: Any) -> Any:
    """Return `1 / (1 + exp(-x))`, to within 1e-5."""

    def emit(builder: Any, x: Any) -> Any:
        power = builder.fmul(x, _make_constant(-np.log2(np.e)))
        power = builder.select(builder.fcmp_ordered(">", _make_constant(-30), power), _make_constant(-30), power)
        power = builder.select(builder.fcmp_ordered("<", _make_constant(30), power), _make_constant(30), power)
        # Adding 1.5 * 2^23 rounds to an integer in the low bits. A float subtraction would be optimised away.
        rounded = builder.bitcast(builder.fadd(power, _make_constant(1.5 * 2**23)), _INT_VECTOR)
        integer_part = builder.sub(rounded, builder.bitcast(_make_constant(1.5 * 2**23), _INT_VECTOR))
        fraction = builder.fsub(power, builder.sitofp(integer_part, _FLOAT_VECTOR))
        series = _make_constant(0.00967)
        for coefficient in (0.05587, 0.240223, 0.693121, 1.0):  # 2^f on [-0.5, 0.5]
            series = _emit_fma(builder, series, fraction, _make_constant(coefficient))
        exponent = builder.shl(integer_part, ir.Constant(_INT_VECTOR, [23] * LANES))
        exponential = builder.bitcast(builder.add(builder.bitcast(series, _INT_VECTOR), exponent), _FLOAT_VECTOR)
        return builder.fdiv(_make_constant(1), builder.fadd(exponential, _make_constant(1)))

    return _build_lanewise(_LANES_TYPE, (lanes,), emit)


@intrinsic
def select_positive(_: Any, condition: Any, lanes: Any) -> Any:
    """Return `lanes` where `condition` is positive, and zero elsewhere."""
    return _build_lanewise(
        _LANES_TYPE,
        (condition, lanes),
        lambda builder, sign, value: _emit_select_greater(builder, sign, _make_constant(0), value, _make_constant(0)),
    )


@intrinsic
def select_greater(_: Any, lanes: Any, threshold: Any, if_true: Any, if_false: Any) -> Any:
    """Return `if_true` where `lanes > threshold`, else `if_false`. Both are copied bitwise, so may hold integers."""
    return _build_lanewise(_LANES_TYPE, (lanes, threshold, if_true, if_false), _emit_select_greater)


@intrinsic
def compare_greater(_: Any, lanes: Any, threshold: Any) -> Any:
    """Return a bitmask of the lanes that exceed `threshold`."""

    def emit(builder: Any, value: Any, threshold: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">", value, threshold), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return _build_lanewise(types.int64, (lanes, threshold), emit)


@intrinsic
def sum_lanes(_: Any, lanes: Any) -> Any:
    """Return the sum of the lanes."""

    def emit(builder: Any, value: Any) -> Any:
        for half in (8, 4, 2, 1):
            value = builder.fadd(value, _emit_shuffle(builder, value, value, [lane ^ half for lane in range(LANES)]))
        return builder.extract_element(value, _INT(0))

    return _build_lanewise(types.float32, (lanes,), emit)


def _emit_pairwise_sums(builder: Any, left: Any, right: Any, distance: int) -> Any:
    """Add the lanes that are `distance` apart. The lower lane of each pair gets `left`'s sum, the upper `right`'s."""
    direct = [lane + LANES * bool(lane & distance) for lane in range(LANES)]
    swapped = [lane_index ^ distance for lane_index in direct]
    return builder.fadd(_emit_shuffle(builder, left, right, direct), _emit_shuffle(builder, left, right, swapped))


@intrinsic
def sum_tile_lanes(_: Any, tile: Any) -> Any:
    """Return lanes in which lane i is the sum of `tile[i]`, at a third of the cost of calling `sum_lanes` on each."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # The halves are added first, because that needs no shuffle where each half is a register of its own.
        members, half = cgutils.unpack_tuple(builder, values[0]), LANES // 2
        count = -(-len(members) // 2)
        level = [
            _emit_pairwise_sums(builder, left, right, half)
            for left, right in zip(members[:count], [*members[count:], members[-1]], strict=False)
        ]
        for distance in (1, 2, 4):
            level = [
                _emit_pairwise_sums(builder, left, right, distance)
                for left, right in zip(level[::2], [*level[1::2], level[-1]], strict=False)
            ]
        return _emit_shuffle(builder, level[0], level[0], [i + (half - count) * (i >= count) for i in range(LANES)])

    return _LANES_TYPE(tile), build


@intrinsic
def sum_weighted(_: Any, weights: Any, tile: Any, initial: Any) -> Any:
    """Return `initial + sum(weights[i] * tile[i])`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, values[0]), cgutils.unpack_tuple(builder, values[1]), strict=True)
        return functools.reduce(lambda total, pair: _emit_fma(builder, pair[0], pair[1], total), pairs, values[2])

    return _LANES_TYPE(weights, tile, initial), build


@intrinsic
def make_strided_tile(_: Any, template: Any, first: Any, step: Any) -> Any:
    """Return the tile of addresses `first, first + step, ...`, with the length of `template`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        addresses = [builder.add(values[1], builder.mul(values[2], values[2].type(i))) for i in range(len(template))]
        return context.make_tuple(builder, signature.return_type, addresses)

    return types.UniTuple(types.int64, len(template))(template, types.int64, types.int64), build


@intrinsic
def load_address_tile(_: Any, template: Any, addresses: Any, first: Any) -> Any:
    """Load `addresses[first:]`, from an int64 array, as a tile with the length of `template`."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = builder.gep(context.make_array(addresses)(context, builder, values[1]).data, [values[2]])
        entries = [builder.load(builder.gep(data, [_INT(i)])) for i in range(len(template))]
        return context.make_tuple(builder, signature.return_type, entries)

    return types.UniTuple(types.int64, len(template))(template, addresses, types.int64), build


@intrinsic
def add_offset(_: Any, address: Any, offset: Any) -> Any:
    """Return `address + offset`, for tiles too."""
    return _build_lanewise(types.int64, (address, offset), lambda builder, a, b: builder.add(a, b))


@intrinsic
def get_address(_: Any, array: Any) -> Any:
    """Return the address of an array's first element. The caller must keep the array alive."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, ir.IntType(64))

    return types.int64(array), build


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, size: Any) -> Any:
    """Copy `size` bytes from the address `source` to the address `target`, like `memcpy`."""

    def emit(builder: Any, *values: Any) -> None:
        pointers = (builder.inttoptr(address, ir.IntType(8).as_pointer()) for address in values[:2])
        cgutils.raw_memcpy(builder, *pointers, values[2], 1)

    return _build_lanewise(types.void, (target, source, size), emit)


@intrinsic
def compare_bytes(_: Any, address: Any, offset: Any, value: Any) -> Any:
    """Return a bitmask of those of the 64 bytes at `address + offset` that equal `value`."""

    def emit(builder: Any, address: Any, offset: Any, value: Any) -> Any:
        expected = _emit_broadcast(builder, builder.trunc(value, ir.IntType(8)), LINE_BYTES)
        actual = builder.load(_emit_pointer(builder, address, offset, value_type=expected.type), align=1)
        return builder.bitcast(builder.icmp_unsigned("==", actual, expected), ir.IntType(LINE_BYTES))

    return _build_lanewise(types.int64, (address, offset, value), emit)


@intrinsic
def compute_log(_: Any, lanes: Any) -> Any:
    """Return the natural logarithm of positive lanes, to within 0.005."""

    def emit(builder: Any, x: Any) -> Any:
        bits = builder.bitcast(x, _INT_VECTOR)
        linear = _emit_fma(builder, builder.sitofp(bits, _FLOAT_VECTOR), _make_constant(2.0**-23), _make_constant(-127))
        mantissa = builder.sitofp(builder.and_(bits, ir.Constant(_INT_VECTOR, [2**23 - 1] * LANES)), _FLOAT_VECTOR)
        fraction = builder.fmul(mantissa, _make_constant(2.0**-23))
        correction = builder.fmul(fraction, builder.fsub(_make_constant(1), fraction))
        return builder.fmul(_emit_fma(builder, correction, _make_constant(0.3466), linear), _make_constant(np.log(2)))

    return _build_lanewise(_LANES_TYPE, (lanes,), emit)


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit."""
    return types.int64(types.int64), lambda context, builder, _, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def cast_to_bytes(_: Any, array: Any) -> Any:
    """Reinterpret a uint8 array as `bytes`, which are cheaper to return to Python than an array."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        context.nrt.incref(builder, array, values[0])
        return values[0]

    return types.Bytes(types.uint8, 1, "C")(array), build


def make_dispatcher(functions: Sequence[Callable[..., None] | None]) -> Callable[..., None]:
    """Return `dispatch(index, arguments)`, which calls `functions[index](*arguments)` unless that function is None.

    Kernels need this because they cannot iterate over functions. `arguments` is a tuple.
    """

    def dispatch(typing_context: Any, index: Any, arguments: Any) -> Any:
        function_types = {n: numba.typeof(function) for n, function in enumerate(functions) if function}
        signatures = {
            n: typing_context.resolve_function_type(function_type, tuple(arguments), {})
            for n, function_type in function_types.items()
        }

        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            for n, signature in signatures.items():
                with builder.if_then(builder.icmp_signed("==", values[0], values[0].type(n))):
                    context.get_function(function_types[n], signature)(
                        builder, cgutils.unpack_tuple(builder, values[1])
                    )
            return context.get_dummy_value()

        return types.void(types.int64, arguments), build

    return cast(Callable[..., None], intrinsic(dispatch))


def _define_operator(symbol: Any, instruction: str) -> None:
    """Overload the binary operator `symbol` for lanes, as the LLVM `instruction`."""

    @intrinsic
    def apply_operator(_: Any, a: Any, b: Any) -> Any:
        return _build_lanewise(
            _LANES_TYPE, (a, b), lambda builder, x, y: getattr(builder, instruction)(x, y, flags=_FASTMATH_FLAGS)
        )

    @overload(symbol, strict=False, jit_options={"forceinline": True})
    def select_implementation(a: Any, b: Any) -> Any:
        return (lambda a, b: apply_operator(a, b)) if _LANES_TYPE in (a, b) else None


for _operator in ((operator.add, "fadd"), (operator.sub, "fsub"), (operator.mul, "fmul")):
    _define_operator(*_operator)
