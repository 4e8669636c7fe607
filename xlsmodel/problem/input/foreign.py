"""Columns of other libraries, recognised without importing them."""

from __future__ import annotations

import sys
from collections.abc import Hashable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from xlsmodel.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


def is_instance(value: object, package: str, *kinds: str) -> bool:
    """Whether ``value`` is of one of these classes. It cannot be if the package is not loaded."""
    given: type = type(value)
    return package in sys.modules and _is_subclass(given, package, kinds)


@lru_cache(maxsize=512)
def _is_subclass(given: type, package: str, kinds: tuple[str, ...]) -> bool:
    return issubclass(given, tuple(getattr(sys.modules[package], kind, ()) for kind in kinds))


def is_quantity(value: object) -> bool:
    return is_instance(value, "pint", "Quantity")


def unwrapped(value: Any) -> Any:
    """The same entries in a form that numpy reads faithfully, or else as a pint quantity."""
    if is_instance(value, "xarray", "DataArray", "Variable"):
        return value.data
    if is_instance(value, "pandas", "Series", "Index"):
        dtype = value.dtype
        if isinstance(dtype, np.dtype) and dtype.kind in "biufc":
            return value.values
        if not is_instance(dtype, "pandas", "ArrowDtype"):
            return getattr(value.array, "quantity", value)
        value = value.array.__arrow_array__()
    if is_instance(value, "pyarrow", "Array", "ChunkedArray"):
        if is_instance(value.type, "pyarrow", "DictionaryType"):  # numpy would drop its nulls
            value = value.cast(value.type.value_type)
        return value.to_numpy(zero_copy_only=False)
    if is_instance(value, "polars", "Series") and "Int128" in str(value.dtype):
        return value.to_list()  # polars panics when numpy asks for these
    if isinstance(value, list | tuple) and value and all(map(is_quantity, value)):
        unit = value[0].units
        if stray := [entry for entry in value if not entry.is_compatible_with(unit)]:
            raise DataError(f"A list mixes {value[0]} with {stray[0]}, which is of another kind.")
        return type(value[0])(np.array([entry.m_as(unit) for entry in value]), unit)
    return value


def as_array(value: object) -> np.ndarray:
    """The entries as they are, be they numbers, text or dates, and without any unit."""
    value = unwrapped(value)
    if is_quantity(value):
        value = value.magnitude
    if isinstance(value, np.ma.MaskedArray):
        return value
    if isinstance(value, list | tuple):
        if set(map(type, value)) in ({int}, {float}, {int, float}):
            return np.array(value)
        return np.fromiter(value, object, len(value))  # numpy would turn a mixture into text
    return np.asarray(value)


def as_objects(entries: np.ndarray) -> list[Hashable]:
    """Python's own objects, with None for each kind of missing entry."""
    if entries.dtype.kind in "mM":  # nanoseconds would come out as integers
        entries = entries.astype(f"{entries.dtype.kind}8[us]")
    return [
        None
        if entry is np.ma.masked or type(entry).__name__ == "NAType" or entry != entry
        else entry
        for entry in entries.tolist()
    ]


def length_of(value: Any) -> int | None:
    """The number of rows of a column; None for a scalar, a matrix or any other object."""
    if isinstance(value, list | tuple | range):
        return None if value and isinstance(value[0], list | tuple | np.ndarray) else len(value)
    if is_instance(value, "pyarrow", "Array", "ChunkedArray"):
        return len(value)
    shape = getattr(value.magnitude if is_quantity(value) else value, "shape", ())
    return shape[0] if isinstance(shape, tuple) and len(shape) == 1 else None


def index_of(value: Any) -> pd.Index | None:
    """The pandas index that labels a column's rows, if it has one."""
    if is_instance(value, "pandas", "Series"):
        return value.index
    if is_instance(value, "xarray", "DataArray") and value.ndim == 1:
        return value.indexes.get(value.dims[0])
    return None
