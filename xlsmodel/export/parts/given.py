"""Stand-ins for the tables that are written for each model, and what those may call."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

PARAMETERS: list[str] = []
FIXED: dict[str, float] = {}
START: dict[str, float] = {}
LINEAR: list[int] = []
CURVED: list[int] = []
CORNERED: list[int] = []
VARIABLES: list[tuple[Any, Any, str]] = []
EQUATIONS: list[tuple[Callable[..., Any], list[tuple[int, int]], Any]] = []
LEVELS: dict[str, list[int]] = {}
RELATIVE: list[list[int]] = []
OUTPUTS: dict[int, int] = {}
REAL_COLUMNS: dict[str, tuple[str, complex]] = {}
PARTS: dict[str, list[str]] = {}
LEAD = 0
SCALE_IS_UNKNOWN = False

following: Callable[..., Any] = print


def with_limits(function: Callable[..., Any]) -> Callable[..., Any]:
    """Where g has a value, a derivative that reads 0 * inf is zero, as that of x**b in b at 0."""

    def mended(*arguments: np.ndarray) -> tuple[Any, ...]:
        g, *tables = function(*arguments)
        return g, *({k: np.where(np.isnan(d), 0 * g, d) for k, d in t.items()} for t in tables)

    return mended


def faddeeva(order: int, z: np.ndarray) -> np.ndarray:
    """A derivative of Faddeeva's function."""
    values = [-1j / np.sqrt(np.pi), special.wofz(z)]
    for k in range(order):
        values.append(-2 * z * values[-1] - 2 * max(k, 1) * values[-2])
    return values[-1]


def voigt(order: int, x: np.ndarray, sigma: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """Its real part is a derivative in x of Voigt's profile."""
    width = np.sqrt(2) * abs(sigma)
    return faddeeva(order, (x + 1j * gamma) / width) / (np.sqrt(np.pi) * width ** (order + 1))


def column(data: Any, name: str, kind: type = float) -> np.ndarray:
    try:
        given = np.ma.asarray(data[name])
    except KeyError:
        raise ValueError(f"the table has no column {name!r}") from None
    if given.dtype.kind in "mM" or (np.iscomplexobj(given) and kind is not complex):
        raise ValueError(f"{name!r} must hold real, finite numbers, and not {given.dtype}")
    values: np.ndarray = np.ma.filled(given.astype(kind), np.nan)
    if np.isinf(values).any():
        raise ValueError(f"{name!r} must hold finite numbers, or NaN for a gap")
    return values


def columns(data: Any) -> tuple[np.ndarray, np.ndarray]:
    """The readings of each variable; and the sigmas of each, and then of each equation."""
    sources, sigmas_of_variables, _ = zip(*VARIABLES, strict=True)
    found = []
    for source in (*sources, *sigmas_of_variables, *(sigma for *_, sigma in EQUATIONS)):
        name, *entry = source if isinstance(source, tuple) else [source]
        found.append(column(data, name)[(..., *entry)] if isinstance(name, str) else np.array(name))
    if {each.shape for each in found} - {()} != {(max(each.size for each in found),)}:
        raise ValueError("the columns must be 1-D, and of one length")
    readings, sigmas = np.split(np.array(np.broadcast_arrays(*found)), [len(VARIABLES)])
    if any(name != 0 and sigmas[k].any() and not found[k].ndim for k, name in enumerate(sources)):
        raise ValueError("a variable with a sigma needs a reading in each row")
    return readings, sigmas
