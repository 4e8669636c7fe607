"""Whatever a user holds numbers in, as an array of doubles with NaN where one is missing."""

from __future__ import annotations

import datetime
import re
import reprlib
import sys

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.linalg.memory import require_memory
from xlsmodel.problem.input.foreign import is_instance, is_quantity, unwrapped

_DOUBLE = np.dtype(float)
_LARGEST = sys.float_info.max
_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*")
_COMMA_NUMBER = re.compile(r"\s*[-+]?[\d. ]*,\d+([eE][-+]?\d+)?\s*")
_AS_ELAPSED = "Convert it to a number in the unit that you want, such as seconds since the start."


def as_numbers(value: object, what: str, rows: np.ndarray | None = None) -> np.ndarray:
    """``value`` as float64 or complex128, of the same shape; ``what`` names it in errors.

    An array that is already of that type comes back as it is, so the result must not be
    written to. Text, times, units, infinities and ragged lists are a `DataError`, which counts
    rows as ``rows`` does if ``value`` is a part of a column. Uncertainties are dropped.
    """
    if isinstance(value, (float, int)) and -_LARGEST <= value <= _LARGEST:
        return np.array(value, float)
    if isinstance(value, np.ndarray):  # a broadcast view may stand for more than memory holds
        require_memory(8.0 * value.size, f"a copy of {what}")
    if type(value) is not np.ndarray or value.dtype is not _DOUBLE:
        value = _convert(value, what, rows)  # which makes a plain view of a memmap
    infinite = np.isinf(value)
    if np.count_nonzero(infinite):
        where = _place(int(infinite.argmax()), value.shape, rows)
        raise DataError(f"{what} is infinite{where}. Correct it, or mark it as missing with NaN.")
    return value


def is_uncertain(entry: object) -> bool:
    """Whether this is a number of the package ``uncertainties``."""
    return is_instance(entry, "uncertainties", "UFloat")


def _convert(value: object, what: str, rows: np.ndarray | None = None) -> np.ndarray:
    value = unwrapped(value)
    if type(value) is np.ndarray and value.dtype == _DOUBLE:
        return value
    if is_quantity(value):
        if (unit := f"{value.units:D}") != "dimensionless":
            raise DataError(
                f"{what} is in {unit}, but equations are not checked for their dimensions, so the "
                "unit to convert it to is not known. Give plain numbers in the units that the "
                "columns imply, as with quantity.m_as(unit)."
            )
        value = value.magnitude
    if isinstance(value, np.ma.MaskedArray):
        if value.dtype.kind in "biufc":
            return np.where(value.mask, np.nan, _convert(value.data, what))
        value = value.tolist() if value.dtype.kind not in "mM" else value.data
    listed = isinstance(value, list | tuple)
    if listed and any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, value))):
        value = [_convert(row, what) for row in value]  # numpy would drop their masks
    try:
        array = np.asarray(value)
    except (ValueError, TypeError):
        raise DataError(_ragged(value, what)) from None
    if array.dtype.kind in "biufc":
        with np.errstate(over="ignore"):
            return array.astype(complex if array.dtype.kind == "c" else float, copy=False)
    if listed and array.dtype.kind in "SU":
        array = np.array(value, dtype=object)  # numpy turned the numbers into text as well
    return _convert_entries(array, what, rows)


def _convert_entries(array: np.ndarray, what: str, rows: np.ndarray | None) -> np.ndarray:
    """The slow way, one Python object at a time."""
    entries = list(array.flat)
    texts = {i: str(entry) for i, entry in enumerate(entries) if isinstance(entry, str | bytes)}
    if texts:
        raise DataError(_text(texts, array.shape, what, rows))
    numbers = np.empty(len(entries), complex)
    for i, entry in enumerate(entries):
        if entry is None or entry is np.ma.masked or type(entry).__name__ == "NAType":
            numbers[i] = np.nan
            continue
        if isinstance(entry, _TIMES):
            where = _place(i, array.shape, rows)
            raise DataError(f"{what} holds a date or a duration{where}: {entry}. {_AS_ELAPSED}")
        try:
            numbers[i] = complex(entry.nominal_value if is_uncertain(entry) else entry)
        except OverflowError:
            numbers[i] = np.inf
        except (TypeError, ValueError):
            where = _place(i, array.shape, rows)
            raise DataError(f"{what} holds {reprlib.repr(entry)}{where}, not a number.") from None
    is_complex = numbers.imag.any() or any(isinstance(entry, complex) for entry in entries)
    return (numbers if is_complex else numbers.real.copy()).reshape(array.shape)


def _text(texts: dict[int, str], shape: tuple[int, ...], what: str, rows: np.ndarray | None) -> str:
    # One stray word makes a reader take a whole column as text: that word is the one to show.
    culprit = next((i for i in texts if not _NUMBER.fullmatch(texts[i])), min(texts))
    text = texts[culprit]
    if _NUMBER.fullmatch(text):
        advice = "Convert the text to numbers first, for example with astype(float)."
    elif _COMMA_NUMBER.fullmatch(text):
        advice = (
            "If that is a decimal comma, read the file with decimal=',' (pandas) or "
            "decimal_comma=True (polars); if it separates thousands, with thousands=','."
        )
    else:
        advice = "Correct it, or mark it as missing with NaN (na_values= when reading a file)."
    return f"{what} holds the text {reprlib.repr(text)}{_place(culprit, shape, rows)}. {advice}"


def _ragged(value: object, what: str) -> str:
    if isinstance(value, list | tuple):
        sizes = [len(row) if isinstance(row, list | tuple) else np.shape(row) for row in value]
        sizes = [(size,) if isinstance(size, int) else size for size in sizes]
        for row, size in enumerate(sizes):
            if size != sizes[0]:
                return (
                    f"{what} is ragged: row {row} has shape {size} and row 0 has {sizes[0]}. "
                    "Pad short rows with NaN, or pass separate records as a list of tables."
                )
    return f"{what} is not a rectangular array of numbers."


def _place(position: int, shape: tuple[int, ...], rows: np.ndarray | None) -> str:
    if len(shape) < 2:
        return f" in row {position if rows is None else rows[position]}" if shape else ""
    row, *rest = np.unravel_index(position, shape)
    return f" in row {row}, entry {', '.join(map(str, rest))}"
