"""The exponential, the logarithm and the sine in SIMD."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from mercer._runtime.compiler import intrinsic, ir, vectors
from mercer._runtime.intrinsics.simd import Intrinsic, clamp, llvm

if TYPE_CHECKING:
    from llvmlite.ir import IRBuilder as Builder
    from llvmlite.ir import Value
    from numba.core.types import Type
    from numba.core.typing import Context


@functools.cache
def _exp2_polynomial(degree: int) -> list[float]:
    """Coefficients of 2^r on [-1/2, 1/2], highest first, that give exactly 1 at r = 0."""
    # The long Taylor series is economised in the Chebyshev basis, which loses no digits.
    taylor = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    short = taylor.convert(domain=[-0.5, 0.5], kind=np.polynomial.Chebyshev).truncate(degree)
    return [*short.convert(kind=np.polynomial.Polynomial).coef[::-1], 1.0]


@intrinsic
def exp2(_: Context, x: Type) -> Intrinsic:
    """2^x to a few units in the last place: 0 on underflow, infinite on overflow, NaN for NaN.

    With x = n + r for an integer n, 2^r is a polynomial and 2^n is built in the exponent field.
    Clamping n to the ends of that field makes 2^n exactly 0 or infinity.
    """
    mantissa, bias, degree = (23, 127, 5) if x.dtype.bitwidth == 32 else (52, 1023, 10)

    def emit(builder: Builder, value: Value) -> Value:
        def constant(number: float) -> Value:
            return value.type([float(number)] * x.lanes)

        value = clamp(builder, ">", value, constant(-bias))
        value = clamp(builder, "<", value, constant(bias + 1))
        rounder = constant(1.5 * 2**mantissa + bias)  # Adding it leaves n + bias in the low bits.
        rounded = builder.fadd(value, rounder)
        r = builder.fsub(value, builder.fsub(rounded, rounder))
        power, *rest = map(constant, _exp2_polynomial(degree))
        for coefficient in rest:
            power = llvm(builder, "fmuladd", power, r, coefficient)
        integers = ir.VectorType(ir.IntType(x.dtype.bitwidth), x.lanes)
        exponent = builder.shl(builder.bitcast(rounded, integers), integers([mantissa] * x.lanes))
        return builder.fmul(power, builder.bitcast(exponent, value.type))

    return x(x), vectors.lanewise(emit)


@intrinsic
def log2(_: Context, x: Type) -> Intrinsic:
    """The logarithm of positive, normal numbers. In float64, 0 gives -1023, and infinity 1024.

    With x = 2^n m for m within a factor sqrt(2) of 1, and s = (m - 1) / (m + 1), the logarithm of m
    is the series of 2 artanh s.
    """
    width = x.dtype.bitwidth
    mantissa, degree = (23, 9) if width == 32 else (52, 19)
    bits = ir.VectorType(ir.IntType(width), x.lanes)
    root = int(np.array(0.5**0.5, f"float{width}").view(f"int{width}"))

    def emit(builder: Builder, value: Value) -> Value:
        def constant(number: float) -> Value:
            return value.type([float(number)] * x.lanes)

        whole, shift = builder.bitcast(value, bits), bits([mantissa] * x.lanes)
        n = builder.ashr(builder.sub(whole, bits([root] * x.lanes)), shift)
        m = builder.bitcast(builder.sub(whole, builder.shl(n, shift)), value.type)
        s = builder.fdiv(builder.fsub(m, constant(1)), builder.fadd(m, constant(1)))
        series, *rest = (constant(2 / math.log(2) / k) for k in range(degree, 0, -2))
        for coefficient in rest:
            series = llvm(builder, "fmuladd", series, builder.fmul(s, s), coefficient)
        return llvm(builder, "fmuladd", series, s, builder.sitofp(n, value.type))

    return x(x), vectors.lanewise(emit)


@intrinsic
def sine(_: Context, x: Type) -> Intrinsic:
    """sin(2 pi x), by its series once x is folded to within a quarter turn of 0."""
    mantissa, degree = (23, 13) if x.dtype.bitwidth == 32 else (52, 21)

    def emit(builder: Builder, value: Value) -> Value:
        def constant(number: float) -> Value:
            return value.type([float(number)] * x.lanes)

        rounder = constant(1.5 * 2**mantissa)
        r = builder.fsub(value, builder.fsub(builder.fadd(value, rounder), rounder))
        r = clamp(builder, "<", r, builder.fsub(constant(0.5), r))
        r = clamp(builder, ">", r, builder.fsub(constant(-0.5), r))
        series, *rest = (
            constant((-1) ** (k // 2) * math.tau**k / math.factorial(k))
            for k in range(degree, 0, -2)
        )
        for coefficient in rest:
            series = llvm(builder, "fmuladd", series, builder.fmul(r, r), coefficient)
        return builder.fmul(series, r)

    return x(x), vectors.lanewise(emit)
