"""The one door to matplotlib, which is optional."""

from __future__ import annotations

from types import ModuleType

from xlsmodel.errors import XLSError


class MissingPackageError(XLSError, ImportError):
    """A feature needs an optional package that is not installed."""


def pyplot() -> ModuleType:
    """``matplotlib.pyplot``, imported on first use."""
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise MissingPackageError(
            'Plots need matplotlib. Install it with the plot extra: pip install "xlsmodel[plot]".'
        ) from error
    return matplotlib.pyplot
