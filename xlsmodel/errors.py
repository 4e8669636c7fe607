"""The exceptions of xlsmodel, and the wording that they share."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any


class XLSError(Exception):
    """The base of every error that xlsmodel raises."""


class ModelError(XLSError, ValueError):
    """The equations, or the combination of options, have no meaning.

    Where one term is to blame, ``equation`` is its equation's number and ``term`` its text.
    """

    def __init__(self, message: str, equation: int | None = None, term: str | None = None) -> None:
        super().__init__(message)
        self.equation = equation
        self.term = term


class NotPseudoLinearError(ModelError):
    """The model is not linear both in its parameters and in its uncertain data."""


class DataError(XLSError, ValueError):
    """The measurements, or the description of their errors, cannot be used."""


class IdentifiabilityError(XLSError):
    """The data cannot tell some parameters or noise levels apart."""


class InfeasibleError(XLSError):
    """Constraints or exact equations contradict each other."""


class ConvergenceError(XLSError):
    """The solver reached no stationary point. ``fit`` is its last iterate, if it has one."""

    def __init__(self, message: str, fit: object = None) -> None:
        super().__init__(message)
        self.fit: Any = fit  # a Fit, which this lowest layer cannot import


class MissingPackageError(XLSError, ImportError):
    """A feature needs an optional package that is not installed."""


def listed(names: Iterable[object], most: int = 12) -> str:
    """Names as prose: ``a, b and c``."""
    words = [str(name) for name in names]
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]])) or "none"


def suggestion(name: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest of the choices, or else lists them."""
    folded = {str(choice).strip().casefold(): str(choice) for choice in choices}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    return f"The choices are {listed(map(repr, folded.values()))}."
