"""Sixteen single-precision numbers as one value in compiled code, which the processor works on at once.

Numba makes vector instructions only of long, plain loops. These serve short rows and scattered entries, on any
processor. A vector is real or complex, and has `+`, `-`, `*`, `/` (by reals), `.real` and `.imag`. Numbers mix with
vectors as float32. Each operation is rounded as IEEE 754 says, and none is fused or reordered. A `row` is a contiguous
array of one axis, and no index is checked.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import (
    lower_builtin,
    make_attribute_wrapper,
    models,
    register_model,
    type_callable,
)

from .compiled import exact_part

WIDTH = 16
Vector = Any
# Its declared type does not know that callers leave out the first argument.
intrinsic: Any = extending.intrinsic
_WORD = ir.IntType(32)
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), WIDTH), ir.VectorType(_WORD, WIDTH)


class _Reals(types.Type):
    pass


class _Complexes(types.Type):
    pass


_REALS, _COMPLEXES = _Reals("real vector"), _Complexes("complex vector")
register_model(_Reals)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))
register_model(_Complexes)(
    lambda manager, kind: models.StructModel(manager, kind, [("real", _REALS), ("imag", _REALS)])
)
make_attribute_wrapper(_Complexes, "real", "real")
make_attribute_wrapper(_Complexes, "imag", "imag")


def _like(*kinds: Any) -> Any:
    """The type of vector that holds values of all these types."""
    return _COMPLEXES if any(isinstance(kind, _Complexes | types.Complex) for kind in kinds) else _REALS


def _shuffled(builder: Any, first: Any, second: Any, places: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_WORD, len(places)), list(places)))


def _repeated(builder: Any, value: Any, count: int = WIDTH) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, count)(None), value, _WORD(0))
    return _shuffled(builder, single, single, [0] * count)


def _parts(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """The real part of a vector or a number, and the imaginary part if it has one."""
    if _like(kind) == _COMPLEXES:
        part = _REALS if kind == _COMPLEXES else kind.underlying_float
        return [_parts(context, builder, part, builder.extract_value(value, index))[0] for index in (0, 1)]
    return [value if kind == _REALS else _repeated(builder, context.cast(builder, value, kind, types.float32))]


def _joined(builder: Any, parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else cgutils.make_anonymous_struct(builder, parts)


def _lowered(operation: Callable[..., list[Any]]) -> Callable[..., Any]:
    """Numba's code generator for an `operation` from the parts of its operands to those of its result."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        operands = (_parts(context, builder, *operand) for operand in zip(signature.args, values, strict=True))
        return _joined(builder, operation(builder, *operands))

    return generate


def _sum(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    return [*map(builder.fadd, a, b), *a[len(b) :], *b[len(a) :]]


def _product(builder: Any, a: list[Any], b: list[Any]) -> list[Any]:
    terms = [builder.fmul(x, y) for x in a for y in b]
    return terms if len(terms) < 4 else [builder.fsub(terms[0], terms[3]), builder.fadd(terms[1], terms[2])]


def _operator_type(_: Any) -> Callable[[Any, Any], Any]:
    return lambda a, b: _like(a, b) if {a, b} & {_REALS, _COMPLEXES} else None


for _names, _operation in {
    ("add", "iadd"): _sum,
    ("sub", "isub"): lambda builder, a, b: _sum(builder, a, [builder.fneg(part) for part in b]),
    ("mul", "imul"): _product,
    ("truediv", "itruediv"): lambda builder, a, b: [builder.fdiv(part, *b) for part in a],
}.items():
    for _operator in (getattr(operator, name) for name in _names):
        type_callable(_operator)(_operator_type)
        for _a in (_Reals, _Complexes):
            for _kinds in ((_a, _Reals), (_a, _Complexes), (_a, types.Number), (types.Number, _a)):
                lower_builtin(_operator, *_kinds)(_lowered(_operation))


def _unary(operation: Callable[..., list[Any]], result: Any = None) -> Any:
    return intrinsic(lambda _, x: ((result or _like(x))(x), _lowered(operation)))


def _binary(operation: Callable[..., list[Any]], result: Any = None) -> Any:
    return intrinsic(lambda _, x, y: ((result or _like(x))(x, y), _lowered(operation)))


def _call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), values)


def _each(name: str) -> Any:
    return _unary(lambda builder, x: [_call(builder, f"{name}.v{WIDTH}f32", _FLOATS, part) for part in x])


def _bounded(sign: str) -> Any:
    return _binary(lambda builder, x, y: [builder.select(builder.fcmp_ordered(sign, part, *y), part, *y) for part in x])


def _running_sums(builder: Any, x: list[Any]) -> list[Any]:
    for shift in (1, 2, 4, 8):
        x = [builder.fadd(*x, _shuffled(builder, _FLOATS(None), x[0], range(WIDTH - shift, 2 * WIDTH - shift)))]
    return x


def _quarter_octaves(builder: Any, x: list[Any]) -> list[Any]:
    return [builder.sitofp(builder.sub(builder.ashr(builder.bitcast(*x, _WORDS), _WORDS(21)), _WORDS(508)), _FLOATS)]


def _mantissa(builder: Any, x: list[Any]) -> list[Any]:
    fraction = builder.and_(builder.bitcast(*x, _WORDS), _WORDS(2**23 - 1))
    return [builder.bitcast(builder.or_(fraction, _WORDS(127 << 23)), _FLOATS)]


# These act on each entry. The bounds of `maximum` and `minimum` are real, and hold for both parts of a complex entry.
filled = _unary(lambda _, x: x)
conj = _unary(lambda builder, x: [x[0], builder.fneg(x[1])])
power = _unary(lambda builder, x: [builder.fadd(*(builder.fmul(part, part) for part in x))], _REALS)
sqrt, rint, floor = _each("sqrt"), _each("rint"), _each("floor")
maximum, minimum = _bounded(">"), _bounded("<")
# About 4·log2(x), read from the bits of x, so that it is the same whole number on every machine.
quarter_log2 = _unary(_quarter_octaves)
_between_one_and_two = _unary(_mantissa)
cumsum = _unary(_running_sums)


@exact_part
def log2(x: Vector) -> Vector:
    """Within a rounding error, for a positive `x`."""
    mantissa = _between_one_and_two(x)
    ratio = (mantissa - math.sqrt(2)) / (mantissa + math.sqrt(2))
    square = ratio * ratio
    series = 2 / math.log(2) * ratio * (1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7))))
    return floor(quarter_log2(x) * 0.25) + (0.5 + series)


@intrinsic
def entry(_: Any, x: Any, index: Any) -> Any:
    """One entry of a real vector."""
    return types.float32(x, index), lambda _, builder, __, values: builder.extract_element(*values)


@intrinsic
def dot(_: Any, x: Any, y: Any) -> Any:
    """The sum of the products, in double precision."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        doubles = ir.VectorType(ir.DoubleType(), WIDTH)
        operands = (_parts(context, builder, *operand) for operand in zip(signature.args, values, strict=True))
        parts = _product(builder, *([builder.fpext(part, doubles) for part in operand] for operand in operands))
        for half in (8, 4, 2, 1):
            halves = range(half), range(half, 2 * half)
            parts = [builder.fadd(*(_shuffled(builder, part, part, some) for some in halves)) for part in parts]
        return _joined(builder, [builder.extract_element(part, _WORD(0)) for part in parts])

    return (types.complex128 if _like(x, y) == _COMPLEXES else types.float64)(x, y), generate


def _address(context: Any, builder: Any, kind: Any, row: Any, index: Any, of: Any) -> Any:
    """A pointer to `row[index]`, as to a value of the LLVM type `of`."""
    if (kind.ndim, kind.layout) != (1, "C"):
        raise TypeError(f"a vector needs a contiguous row, not {kind}")
    return builder.bitcast(builder.gep(context.make_array(kind)(context, builder, row).data, [index]), of.as_pointer())


def _masked(builder: Any, name: str, address: Any, start: Any, stop: Any, stored: Any, value: Any = None) -> Any:
    """Loads or stores a value of the LLVM type `stored`, but only the entries before `stop`."""
    count, left = stored.count, builder.trunc(builder.sub(stop, start), _WORD)
    places = ir.Constant(ir.VectorType(_WORD, count), [place * WIDTH // count for place in range(count)])
    arguments = address, _WORD(4), builder.icmp_signed("<", places, _repeated(builder, left, count))
    name = f"masked.{name}.v{count}f32.p0"
    if value is None:
        return _call(builder, name, stored, *arguments, stored(None))
    return _call(builder, name, ir.VoidType(), value, *arguments)


def _stored_as(context: Any, dtype: Any) -> Any:
    if dtype not in (types.complex64, types.float32, types.int16):
        raise TypeError(f"a vector is stored as complex64, float32 or int16, not {dtype}")
    if dtype == types.complex64:
        return ir.VectorType(ir.FloatType(), 2 * WIDTH)
    return ir.VectorType(context.get_data_type(dtype), WIDTH)


def _split(builder: Any, stored: Any) -> Any:
    """The vector whose entries lie in memory as in `stored`."""
    step = stored.type.count // WIDTH
    return _joined(
        builder, [_shuffled(builder, stored, stored, range(part, step * WIDTH, step)) for part in range(step)]
    )


@intrinsic
def load(_: Any, row: Any, start: Any, stop: Any = None) -> Any:
    """The entries of a float32 or complex64 `row` from `start` on. Those from `stop` on are not read, and give 0."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stored = _stored_as(context, row.dtype)
        address = _address(context, builder, row, values[0], values[1], stored)
        if isinstance(stop, types.Integer):
            return _split(builder, _masked(builder, "load", address, values[1], values[2], stored))
        return _split(builder, builder.load(address, align=4))

    return _like(row.dtype)(row, types.intp, types.intp if isinstance(stop, types.Integer) else types.none), generate


@intrinsic
def store(_: Any, row: Any, start: Any, x: Any, stop: Any = None) -> Any:
    """The inverse of `load`. Without `stop` it also writes whole numbers to a row of int16."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        stored, parts = _stored_as(context, row.dtype), _parts(context, builder, x, values[2])
        address, value = _address(context, builder, row, values[0], values[1], stored), parts[0]
        if row.dtype == types.complex64:
            value = _shuffled(
                builder, parts[0], parts[1], [place // 2 + place % 2 * WIDTH for place in range(2 * WIDTH)]
            )
        elif row.dtype == types.int16:
            value = builder.trunc(builder.fptosi(value, _WORDS), stored)
        if isinstance(stop, types.Integer):
            _masked(builder, "store", address, values[1], values[3], stored, value)
        else:
            builder.store(value, address, align=2)

    return types.none(row, types.intp, x, types.intp if isinstance(stop, types.Integer) else types.none), generate


@intrinsic
def gather(_: Any, row: Any, places: Any, start: Any) -> Any:
    """The entries of a float32 or complex64 `row` at `places[start:]`, which are int32 and not negative."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        # A complex entry moves as one word of 64 bits.
        word = ir.DoubleType() if row.dtype == types.complex64 else ir.FloatType()
        found = ir.VectorType(word, WIDTH)(None)
        for index in range(WIDTH):
            at = builder.add(values[2], values[2].type(index))
            place = builder.load(_address(context, builder, places, values[1], at, _WORD))
            value = builder.load(_address(context, builder, row, values[0], place, word), align=4)
            found = builder.insert_element(found, value, _WORD(index))
        return _split(builder, builder.bitcast(found, _stored_as(context, row.dtype)))

    return _like(row.dtype)(row, places, types.intp), generate


@intrinsic(prefer_literal=True)
def whole_product(_: Any, row: Any, matrix: Any, inputs: Any, outputs: Any) -> Any:
    """An int16 `row` times an int16 matrix, as a tuple of vectors. Any sum of terms must stay within 2²⁴.

    `matrix` is flattened from [input / 2, output, 2], since processors multiply such pairs in one instruction. The
    numbers of `inputs` and `outputs` are constants.
    """
    pairs, blocks = inputs.literal_value // 2, outputs.literal_value // WIDTH
    result, shares = types.UniTuple(_REALS, blocks), max(8 // blocks, 1)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        shorts, index = ir.VectorType(ir.IntType(16), 2 * WIDTH), context.get_value_type(types.intp)

        wide = ir.VectorType(_WORD, 2 * WIDTH)
        # Eight sums at a time keep the processor from waiting for any one of them.
        sums = [_WORDS(None)] * (shares * blocks)
        for pair in range(pairs):
            word = builder.load(_address(context, builder, row, values[0], index(2 * pair), _WORD), align=2)
            given = builder.sext(builder.bitcast(_repeated(builder, word), shorts), wide)
            for block in range(blocks):
                at = index(2 * WIDTH * (pair * blocks + block))
                weights = builder.load(_address(context, builder, matrix, values[1], at, shorts), align=2)
                terms = builder.mul(given, builder.sext(weights, wide))
                halves = (_shuffled(builder, terms, terms, range(half, 2 * WIDTH, 2)) for half in (0, 1))
                own = pair % shares * blocks + block
                sums[own] = builder.add(sums[own], builder.add(*halves))
        sums = [builder.sitofp(total, _FLOATS) for total in sums]
        return context.make_tuple(builder, result, [reduce(builder.fadd, sums[b::blocks]) for b in range(blocks)])

    return result(row, matrix, inputs, outputs), generate


@intrinsic
def copy(_: Any, row: Any, source: Any) -> Any:
    """`row[:] = source` for two separate rows of one type and length, without Numba's test for an overlap."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        to, of = (context.make_array(row)(context, builder, value) for value in values)
        cgutils.raw_memcpy(builder, to.data, of.data, of.nitems, of.itemsize)

    return (types.none(row, source), generate) if row == source and row.layout == "C" else None
