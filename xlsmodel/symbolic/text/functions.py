"""The functions that text may call, and arithmetic that stays within double precision.

sympy works out constants exactly and at once, so ``9**9**9`` has to be stopped before it starts.
"""

from __future__ import annotations

import cmath
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import sympy
from sympy.codegen.cfunctions import expm1, log1p

from xlsmodel.symbolic.calls import voigt, wofz

MAX_EXPONENT = 1_000
MAX_SPECIAL = 100  # a constant argument of a special function
_MAX_BITS = 1_024  # the range of a double
_MAX_EXACT_ROOT = 16  # an exact root of higher order is slow to simplify


class Undefined(ArithmeticError):
    """An operation has no usable value. The message completes a sentence about the equation."""


def number(value: complex) -> sympy.Expr:
    """A literal. Whole numbers become exact, so that ``x**2.0`` is a square."""
    if isinstance(value, complex):
        return number(value.real) + number(value.imag) * sympy.I
    whole = isinstance(value, int) or (value.is_integer() and abs(value) < 2**53)
    return checked(sympy.Integer(int(value)) if whole else sympy.Float(value))


def checked(value: sympy.Expr) -> sympy.Expr:
    """The value, if its constant factor is a finite double."""
    factor = value if value.is_number else value.args[0] if value.is_Mul else sympy.S.One
    if factor.is_Rational:
        finite = max(abs(factor.p), factor.q).bit_length() < _MAX_BITS
    else:
        finite = not factor.is_number or cmath.isfinite(complex(factor))
    if not finite:
        raise Undefined("holds a constant that is infinite, undefined or beyond double precision")
    return value


def power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    if exponent.is_number:
        _limit(exponent * base.as_base_exp()[1].as_coeff_Mul()[0])
        _limit(exponent)
        if exponent.is_Rational and exponent.q > _MAX_EXACT_ROOT:
            exponent = sympy.Float(exponent)
    return checked(base**exponent)


def _limit(exponent: sympy.Expr) -> None:
    if abs(complex(exponent)) > MAX_EXPONENT:
        raise Undefined(f"has an exponent beyond the limit of {MAX_EXPONENT:,}")


def _apply(function: type[sympy.Function], *arguments: sympy.Expr) -> sympy.Expr:
    """The call as it was written, or its value if it is a constant."""
    if not all(argument.is_number for argument in arguments):
        return function(*arguments, evaluate=False)
    if function in _SPECIAL and any(abs(complex(a)) > MAX_SPECIAL for a in arguments):
        raise Undefined(f"calls {function} on a constant beyond the limit of {MAX_SPECIAL}")
    if function in (sympy.sin, sympy.cos, sympy.tan) and (arguments[0] / sympy.pi).is_Rational:
        return checked(function(*arguments).evalf(17))  # so that cos(pi/2) is 0
    digits = 350 if function in (expm1, log1p) else 17  # sympy adds or subtracts their one
    return number(complex(checked(function(*(argument.evalf(digits) for argument in arguments)))))


def _exp(argument: sympy.Expr) -> sympy.Expr:
    if not argument.is_number:
        for term in sympy.Add.make_args(argument):
            factor, rest = term.as_coeff_Mul()
            if isinstance(rest, sympy.log):
                _limit(factor)  # sympy reads this as a power
        # sympy would split exp(1000.5 - x) into two factors that overflow; it leaves fractions be.
        constant, rest = argument.as_coeff_Add()
        argument = rest + sympy.Rational(repr(float(constant))) if constant.is_Float else argument
    return _apply(sympy.exp, argument)


def _log(argument: sympy.Expr, base: sympy.Expr | None = None) -> sympy.Expr:
    natural = _apply(sympy.log, argument)
    return natural if base is None else checked(natural / _apply(sympy.log, base))


class Function(NamedTuple):
    build: Callable[..., sympy.Expr]
    fewest: int = 1
    most: int = 1


_SPECIAL = (
    *(sympy.erf, sympy.erfc, sympy.gamma, sympy.loggamma),
    *(sympy.besselj, sympy.bessely, sympy.besseli, sympy.besselk),
)
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_PLAIN = (*_CIRCULAR, *("a" + name for name in _CIRCULAR), "Abs", "sign", "re", "im", "conjugate")
_RECIPROCALS = {"sec": "cos", "csc": "sin", "cot": "tan", "sech": "cosh", "coth": "tanh"}
_SPELLINGS = {
    **{"arc" + name: "a" + name for name in (*_CIRCULAR, "tan2")},
    "abs": "Abs",
    "ln": "log",
    "conj": "conjugate",
    "real": "re",
    "imag": "im",
    "pow": "power",
    "max": "Max",
    "maximum": "Max",
    "min": "Min",
    "minimum": "Min",
    "gammaln": "loggamma",
    "LambertW": "lambertw",
    "voigt_profile": "voigt",
}


def _reciprocal(name: str, argument: sympy.Expr) -> sympy.Expr:
    return checked(1 / _apply(getattr(sympy, name), argument))


FUNCTIONS: dict[str, Function] = {
    **{name: Function(partial(_apply, getattr(sympy, name))) for name in _PLAIN},
    **{f.__name__: Function(partial(_apply, f), *[int(min(f.nargs))] * 2) for f in _SPECIAL},
    **{name: Function(partial(_reciprocal, of)) for name, of in _RECIPROCALS.items()},
    "exp": Function(_exp),
    "expit": Function(lambda x: checked(1 / (1 + _exp(-x)))),
    "lambertw": Function(partial(_apply, sympy.LambertW)),
    "wofz": Function(partial(wofz, evaluate=False)),
    "voigt": Function(partial(voigt, evaluate=False), 3, 3),
    "expm1": Function(partial(_apply, expm1)),
    "log": Function(_log, 1, 2),
    "log2": Function(lambda x: _log(x, sympy.Integer(2))),
    "log10": Function(lambda x: _log(x, sympy.Integer(10))),
    "log1p": Function(partial(_apply, log1p)),
    "sqrt": Function(lambda x: power(x, sympy.S.Half)),
    "square": Function(lambda x: power(x, sympy.Integer(2))),
    "power": Function(power, 2, 2),
    "hypot": Function(lambda x, y: power(checked(x**2 + y**2), sympy.S.Half), 2, 2),
    "atan2": Function(partial(_apply, sympy.atan2), 2, 2),
    "Max": Function(partial(_apply, sympy.Max), 2, 100),
    "Min": Function(partial(_apply, sympy.Min), 2, 100),
}
FUNCTIONS.update({spelling: FUNCTIONS[name] for spelling, name in _SPELLINGS.items()})
