"""Ready-made models.

The output is ``y``. In the lagged ones, ``a[1]``, ``a[2]``... multiply its past values, on the
right side of the equation, and ``b[0]``, ``b[1]``... multiply the input ``u``.
"""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral
from typing import TYPE_CHECKING

from xlsmodel.errors import ModelError
from xlsmodel.model import Model
from xlsmodel.symbolic.text.reader import MAX_TERMS
from xlsmodel.symbolic.text.tracing import function_text
from xlsmodel.symbolic.text.transcribe import sum_text

if TYPE_CHECKING:
    import sympy

__all__ = [
    "ar",
    "arma",
    "armax",
    "arx",
    "hyperplane",
    "line",
    "local_level",
    "moving_average",
    "polynomial",
    "var",
]


def line() -> Model:
    """``y = a + b*x``."""
    return Model("y = a + b*x", parameters="a b")


def polynomial(degree: int) -> Model:
    """``y = a[0] + a[1]*x + ... + a[degree]*x**degree``."""
    _require_count("degree", degree, least=0)
    return Model(f"y = sum(a[k]*x**k for k in range({degree + 1}))", parameters="a")


def hyperplane(n: int) -> Model:
    """``y = a + b[1]*x1 + ... + b[n]*xn``."""
    _require_count("n", n)
    slopes = sum_text([f"b[{k}]*x{k}" for k in range(1, n + 1)])
    return Model(f"y = a + {slopes}", parameters="a b")


def ar(p: int) -> Model:
    """The autoregression ``y[t] = a[1]*y[t-1] + ... + a[p]*y[t-p]``."""
    _require_count("p", p)
    return Model(f"y[t] = {_past(p)}", parameters="a")


def arma(p: int, q: int) -> Model:
    """``y[t] = const + a[1]*y[t-1] + ... + e[t] + c[1]*e[t-1] + ...``, with the noise ``e``."""
    _require_count("p", p, least=0)
    terms = ["const", *(f"a[{k}]*y[t-{k}]" for k in range(1, p + 1)), _average("q", q)]
    return Model(f"y[t] = {sum_text(terms)}", ["const", *"a" * bool(p), *"c" * bool(q)], noise="e")


def armax(na: int, nb: int, nc: int, delay: int = 1) -> Model:
    """``arx(na, nb, delay)`` plus ``e[t] + c[1]*e[t-1] + ...``, with the noise term ``e``."""
    plain = arx(na, nb, delay)
    return Model(f"{plain} + {_average('nc', nc)}", [*plain.parameters, *"c" * bool(nc)], noise="e")


def var(p: int, k: int) -> Model:
    """``y[t] = const + A1 @ y[t-1] + ... + Ap @ y[t-p]``, for a vector ``y`` of ``k`` series."""
    _require_count("p", p)
    _require_count("k", k)
    matrices = {f"A{lag}": (k, k) for lag in range(1, p + 1)}
    past = sum_text([f"{name} @ y[t-{lag}]" for lag, name in enumerate(matrices, 1)])
    shapes: dict[str, int | tuple[int, int]] = {"y": k, "const": k, **matrices}
    return Model(f"y[t] = const + {past}", parameters=["const", *matrices], shapes=shapes)


def arx(na: int, nb: int, delay: int = 1) -> Model:
    """``ar(na)`` plus ``b[0]*u[t-delay] + ... + b[nb-1]*u[t-delay-nb+1]``. ``na`` may be 0."""
    _require_count("na", na, least=0)
    _require_count("nb", nb)
    _require_count("delay", delay, least=0)
    inputs = f"sum(b[k]*u[t-{f'{delay}-' if delay else ''}k] for k in range({nb}))"
    if not na:
        return Model(f"y[t] = {inputs}", parameters="b")
    return Model(f"y[t] = {_past(na)} + {inputs}", parameters="a b")


def moving_average(m: int, f: str | sympy.Expr | Callable[..., object] = "u") -> Model:
    """``y[t] = b[0]*f(u[t]) + ... + b[m-1]*f(u[t-m+1])``, with a known input ``u``.

    Parameters
    ----------
    m
        The number of terms.
    f
        A function's name (``"cos"``), text or a sympy expression in ``u`` (``"u**2"``), a sympy
        function, or a callable such as ``np.cos`` or ``lambda u: np.exp(-u**2)``.
    """
    _require_count("m", m)
    term = function_text(f, "u", "u[t-k]")
    return Model(f"y[t] = sum(b[k]*{term} for k in range({m}))", parameters="b", known="u")


def local_level() -> Model:
    """The random walk ``y[t] = y[t-1]``, whose steps are the equation errors."""
    return Model("y[t] = y[t-1]")


def _past(order: int) -> str:
    return f"sum(a[k]*y[t-k] for k in range(1, {order + 1}))"


def _average(name: str, order: int) -> str:
    _require_count(name, order, least=0)
    return sum_text(["e[t]", *(f"c[{k}]*e[t-{k}]" for k in range(1, order + 1))])


def _require_count(name: str, value: object, least: int = 1) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= MAX_TERMS
    ):
        raise ModelError(
            f"{name} must be a whole number from {least} to {MAX_TERMS:,}, not {value!r}."
        )
