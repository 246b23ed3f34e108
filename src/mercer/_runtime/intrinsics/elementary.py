"""The exponential, the logarithm and the sine in SIMD."""

from __future__ import annotations

import functools
import math

import numpy as np

from mercer._runtime.compiler import ir
from mercer._runtime.intrinsics.simd import at_least, at_most, bit_width, lanewise, llvm


def _polynomial(builder: ir.IRBuilder, coefficients: list[float], x: ir.Value) -> ir.Value:
    """Horner's rule, for coefficients with the highest first."""
    total, *rest = (x.type(float(coefficient)) for coefficient in coefficients)
    for coefficient in rest:
        total = llvm(builder, "fmuladd", total, x, coefficient)
    return total


@functools.cache
def _exp2_polynomial(degree: int) -> list[float]:
    """Coefficients of 2^r on [-1/2, 1/2], highest first, that give exactly 1 at r = 0."""
    # The long Taylor series is economised in the Chebyshev basis, which loses no digits.
    taylor = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    short = taylor.convert(domain=[-0.5, 0.5], kind=np.polynomial.Chebyshev).truncate(degree)
    return [*short.convert(kind=np.polynomial.Polynomial).coef[::-1], 1.0]


@lanewise
def exp2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """2^x to a few units in the last place: 0 on underflow, infinite on overflow, NaN for NaN.

    With x = n + r for an integer n, 2^r is a polynomial and 2^n is built in the exponent field.
    Clamping n to the ends of that field makes 2^n exactly 0 or infinity.
    """
    mantissa, bias, degree = (23, 127.0, 5) if bit_width(x) == 32 else (52, 1023.0, 10)
    x = at_most(builder, at_least(builder, x, x.type(-bias)), x.type(bias + 1))
    rounder = x.type(1.5 * 2**mantissa + bias)  # Adding it leaves n + bias in the low bits.
    rounded = builder.fadd(x, rounder)
    r = builder.fsub(x, builder.fsub(rounded, rounder))
    power = _polynomial(builder, _exp2_polynomial(degree), r)
    integers = ir.VectorType(ir.IntType(bit_width(x)), x.type.count)
    exponent = builder.shl(builder.bitcast(rounded, integers), integers(mantissa))
    return builder.fmul(power, builder.bitcast(exponent, x.type))


@lanewise
def log2(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """The logarithm of positive, normal numbers. In float64, 0 gives -1023, and infinity 1024.

    With x = 2^n m for m within a factor sqrt(2) of 1, and s = (m - 1) / (m + 1), the logarithm of m
    is the series of 2 artanh s.
    """
    width = bit_width(x)
    mantissa, degree = (23, 9) if width == 32 else (52, 19)
    integers = ir.VectorType(ir.IntType(width), x.type.count)
    root = int(np.array(0.5**0.5, f"float{width}").view(f"int{width}"))
    whole, shift = builder.bitcast(x, integers), integers(mantissa)
    n = builder.ashr(builder.sub(whole, integers(root)), shift)
    m = builder.bitcast(builder.sub(whole, builder.shl(n, shift)), x.type)
    s = builder.fdiv(builder.fsub(m, x.type(1.0)), builder.fadd(m, x.type(1.0)))
    terms = [2 / math.log(2) / k for k in range(degree, 0, -2)]
    series = _polynomial(builder, terms, builder.fmul(s, s))
    return llvm(builder, "fmuladd", series, s, builder.sitofp(n, x.type))


@lanewise
def sine(builder: ir.IRBuilder, x: ir.Value) -> ir.Value:
    """sin(2 pi x), by its series once x is folded to within a quarter turn of 0."""
    mantissa, degree = (23, 13) if bit_width(x) == 32 else (52, 21)
    rounder = x.type(1.5 * 2**mantissa)
    r = builder.fsub(x, builder.fsub(builder.fadd(x, rounder), rounder))
    r = at_most(builder, r, builder.fsub(x.type(0.5), r))
    r = at_least(builder, r, builder.fsub(x.type(-0.5), r))
    terms = [(-1) ** (k // 2) * math.tau**k / math.factorial(k) for k in range(degree, 0, -2)]
    return builder.fmul(_polynomial(builder, terms, builder.fmul(r, r)), r)
