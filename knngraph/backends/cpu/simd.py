"""The few instructions that numba cannot be led to, in LLVM's portable vector types."""

from collections.abc import Callable
from math import prod
from typing import Any, cast

import numba.extending
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from knngraph.backends.cpu.loops import Loop, inlined
from knngraph.data.arrays import Array

intrinsic = cast(Callable[[Loop], Loop], numba.extending.intrinsic)


def _has_avx512() -> bool:
    """Whether numba compiles for AVX-512, which its own settings can turn off."""
    settings: Any = numba.config
    if settings.CPU_FEATURES is not None:
        return "+avx512bw" in settings.CPU_FEATURES
    return bool(settings.ENABLE_AVX and binding.get_host_cpu_features().get("avx512bw"))


LANES = 16 if _has_avx512() else 8
"""How many 32-bit values a vector register holds."""
TILE_ROWS = 2 * LANES
TILE_QUERIES = 8 if LANES == 16 else 6
"""With AVX2, twelve sums, two vectors of rows, a query and a product fill the registers."""
CODED_ROWS = 4 * LANES
"""Four vectors of rows are coded together, which hides the latency of each sum."""
MASK_BITS = 64
CACHE_LINE = 64
READ_AHEAD = 8192
"""Bytes. The first queries of a batch to probe a list find it in main memory."""

ROWS_AHEAD = 4
"""How early a loop that gathers rows asks for them."""

I16, I32, I64 = ir.IntType(16), ir.IntType(32), ir.IntType(64)


def aligned_zeros(shape: tuple[int, ...], dtype: type) -> Array:
    """A vector load that straddles two cache lines costs double."""
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    return memory[-memory.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def _vector_at(builder: Any, start: Any, offset: Any, lanes: int) -> Any:
    kind = ir.VectorType(start.type.pointee, lanes)
    return builder.bitcast(builder.gep(start, [offset]), kind.as_pointer())


def _pick(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(I32, len(lanes))(lanes))


def _splat(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, 1)(None), value, I32(0))
    return _pick(builder, single, [0] * lanes)


def _prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
    hint = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    reading, locality, data = I32(0), I32(3), I32(1)
    builder.call(hint, [builder.bitcast(address, cgutils.voidptr_t), reading, locality, data])


def _widen(builder: Any, pairs: Any) -> Any:
    halves = builder.bitcast(pairs, ir.VectorType(I16, 2 * LANES))
    return builder.sext(halves, ir.VectorType(I32, 2 * LANES))


@intrinsic
def multiply_tile(_: Any, queries: Any, tile: Any, dots: Any) -> Any:
    """dots[:TILE_QUERIES, :TILE_ROWS] = queries[:TILE_QUERIES] @ tile, summed in registers.

    Each int32 of `queries` and `tile` is two int16 columns. x86 multiplies and adds such pairs in
    one instruction, at twice the rate of float32, and integer sums are exact in any order.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        left, right, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        pairs = builder.extract_value(left.shape, 1)
        out_step = builder.udiv(builder.extract_value(out.strides, 0), I64(4))
        variable = cast(Loop, cgutils.alloca_once)
        sums = {
            (query, lane): variable(builder, ir.VectorType(I32, LANES), zfill=True)
            for query in range(TILE_QUERIES)
            for lane in range(0, TILE_ROWS, LANES)
        }
        with cgutils.for_range(builder, pairs) as loop:
            line = builder.gep(right.data, [builder.mul(loop.index, I64(TILE_ROWS))])
            for lane in range(0, TILE_ROWS, CACHE_LINE // 4):
                _prefetch(builder, builder.gep(line, [I64(lane + READ_AHEAD // 4)]))
            for (query, lane), total in sums.items():
                at = builder.add(builder.mul(pairs, I64(query)), loop.index)
                pair = _splat(builder, builder.load(builder.gep(left.data, [at])), LANES)
                rows = builder.load(_vector_at(builder, line, I64(lane), LANES), align=4)
                products = builder.mul(_widen(builder, pair), _widen(builder, rows))
                even, odd = (_pick(builder, products, [*range(i, 2 * LANES, 2)]) for i in (0, 1))
                builder.store(builder.add(builder.load(total), builder.add(even, odd)), total)
        for (query, lane), total in sums.items():
            at = builder.add(builder.mul(out_step, I64(query)), I64(lane))
            builder.store(builder.load(total), _vector_at(builder, out.data, at, LANES), align=4)

    return types.void(queries, tile, dots), generate


@intrinsic
def least_words(_: Any, columns: Any, words: Any, found: Any) -> Any:
    """found[i] = the w with the least words[w, :-1] @ columns[:, i] + words[w, -1], for CODED_ROWS
    values of i. The word's number replaces the lowest bits of its sum, so one minimum finds both.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        values, table, out = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, arguments, strict=True)
        )
        floats, integers = (ir.VectorType(kind, CODED_ROWS) for kind in (ir.FloatType(), I32))
        count, stride = (builder.extract_value(table.shape, axis) for axis in range(2))
        width = builder.sub(stride, I64(1))
        least, total = (cast(Loop, cgutils.alloca_once)(builder, floats) for _ in range(2))
        builder.store(floats([np.inf] * CODED_ROWS), least)
        with cgutils.for_range(builder, count) as word:
            start = builder.gep(table.data, [builder.mul(word.index, stride)])

            def part(column: Any) -> Any:
                return _splat(builder, builder.load(builder.gep(start, [column])), CODED_ROWS)

            builder.store(part(width), total)
            with cgutils.for_range(builder, width) as column:
                at = builder.mul(column.index, I64(CODED_ROWS))
                line = builder.load(_vector_at(builder, values.data, at, CODED_ROWS), align=4)
                product = builder.fmul(line, part(column.index), flags=["contract"])
                builder.store(builder.fadd(product, builder.load(total), flags=["contract"]), total)
            bits = builder.bitcast(builder.load(total), integers)
            number = _splat(builder, builder.trunc(word.index, I32), CODED_ROWS)
            tagged = builder.or_(builder.and_(bits, integers([-256] * CODED_ROWS)), number)
            tagged, best = builder.bitcast(tagged, floats), builder.load(least)
            builder.store(
                builder.select(builder.fcmp_ordered("<", tagged, best), tagged, best), least
            )
        numbers = builder.trunc(
            builder.bitcast(builder.load(least), integers), ir.VectorType(ir.IntType(8), CODED_ROWS)
        )
        builder.store(numbers, _vector_at(builder, out.data, I64(0), CODED_ROWS), align=1)

    return types.void(columns, words, found), generate


@intrinsic
def mask_at_most(_: Any, values: Any, start: Any, limit: Any) -> Any:
    """Bit i says whether values[start + i] <= limit, for MASK_BITS float32 values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        vector = builder.load(_vector_at(builder, data, arguments[1], MASK_BITS), align=4)
        passing = builder.fcmp_ordered("<=", vector, _splat(builder, arguments[2], MASK_BITS))
        return builder.bitcast(passing, I64)

    return types.int64(values, types.int64, types.float32), generate


@intrinsic
def prefetch(_: Any, row: Any) -> Any:
    """Start loading a contiguous array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        start = builder.bitcast(array.data, cgutils.voidptr_t)
        size = builder.mul(array.nitems, array.itemsize)
        with cgutils.for_range(builder, builder.udiv(size, I64(CACHE_LINE))) as loop:
            _prefetch(builder, builder.gep(start, [builder.mul(loop.index, I64(CACHE_LINE))]))
        _prefetch(builder, builder.gep(start, [size]))

    return types.void(row), generate


@inlined
def look_ahead(x: Array, rows: Array, i: int) -> None:
    """In a loop that is at x[rows[i]], start loading a later row. Its number may be -1."""
    prefetch(x[rows[min(i + ROWS_AHEAD, len(rows) - 1)]])


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), generate
