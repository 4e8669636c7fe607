"""The one door to pandas, which is optional."""

from __future__ import annotations

from types import ModuleType

from xlsmodel.errors import MissingPackageError


def import_pandas() -> ModuleType:
    try:
        import pandas
    except ImportError as error:
        raise MissingPackageError("to_frame() needs pandas: pip install pandas.") from error
    return pandas
