"""The values of a vector or a matrix, taken apart into those of its entries and joined again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.foreign import as_array, is_instance, is_quantity, length_of
from xlsmodel.problem.input.tables import Table, is_table, read_table
from xlsmodel.symbolic.names import Shape, entry_name, split_name
from xlsmodel.symbolic.spec import Spec


def with_entries(specs: Sequence[Spec], data: Any, columns: object = None) -> Any:
    """The data with a column ``y[0]``, ``y[1]``... for each entry of a column of vectors.

    ``columns`` is by entries already.
    """
    if not any(spec.variable_shapes for spec in specs):
        return data
    shapes = {name: shape for spec in specs for name, shape in spec.variable_shapes.items()}
    for name, header in columns.items() if isinstance(columns, Mapping) else ():
        (variable, index), (base, place) = split_name(str(name)), split_name(str(header))
        if variable in shapes and index == place:
            shapes[base] = shapes[variable]
    return taken_apart(data, shapes)


def taken_apart(data: Any, shapes: Mapping[str, Shape]) -> Any:
    """The same, given the shape that goes with each header."""
    if isinstance(data, list | tuple | Iterator):
        return [taken_apart(record, shapes) for record in data]
    if isinstance(data, Table) or not is_table(data):
        return data
    table = read_table(data)
    if not (headers := [header for header in shapes if header in table]):
        if isinstance(data, Mapping) and data and all(map(is_table, data.values())):
            return {label: taken_apart(each, shapes) for label, each in data.items()}
        return data
    found = table.raw_columns()
    for header in headers:
        column, shape = table.raw(header), shapes[header]
        names = [entry_name(header, index) for index in np.ndindex(shape)]
        is_lone = len(names) == 1 and length_of(column) is not None  # which needs no axis
        if parts := entries_in(column, shape) or [column] * is_lone:
            found.pop(table.header(header), None)
            found |= zip(names, parts, strict=True)
        elif not all(name in table for name in names):
            raise DataError(
                f"Column {header!r} has shape {getattr(_as_array(column), 'shape', 'uneven')}, "
                f"but needs (samples, {', '.join(map(str, shape))}), with a row for each sample."
            )
    return found


def entries_in(value: Any, shape: Shape) -> list[Any] | None:
    """Each entry's share of an array whose last axes have this shape; None if they do not."""
    if isinstance(value, list | tuple) and value:
        if all(getattr(record, "ndim", 0) > len(shape) for record in value):
            records = [parts for each in value if (parts := entries_in(each, shape))]
            return [*map(list, zip(*records, strict=True))] if len(records) == len(value) else None
        if (len(value),) == shape and all(map(_is_single, value)):
            return [*value]
    elif is_table(value) and not isinstance(value, Mapping | np.ndarray):
        table = read_table(value)
        names = value.columns if is_instance(value, "pandas", "DataFrame") else table.names
        return [*map(table.raw, names)] if (len(names),) == shape else None
    array = _as_array(value)
    if array is None or array.shape[-len(shape) :] != shape:
        return None
    return [
        array[..., *index] if array.ndim > len(shape) else array[index]
        for index in np.ndindex(shape)
    ]


def _is_single(value: object) -> bool:
    return not (isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0)


def _as_array(value: Any) -> Any:
    """With any mask or unit, and with cells that hold lists as a further axis."""
    if not (is_quantity(value) or isinstance(value, np.ndarray | list | tuple)):
        value = as_array(value)
    is_cells = isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1
    if not (is_cells or isinstance(value, list | tuple)):
        return value
    try:
        return np.array([*value])
    except ValueError:
        return None


def with_vectors(spec: Spec, record: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A record with one array in place of the entries of each vector that it has whole."""
    for name, shape in spec.variable_shapes.items():
        names = [entry_name(name, index) for index in np.ndindex(shape)]
        if record.keys() >= {*names}:
            record[name] = stacked_arrays([*map(record.pop, names)], shape)
    return record


def stacked_arrays(entries: Sequence[Any], shape: Shape) -> np.ndarray:
    """The inverse of ``entries_in``."""
    whole = np.stack(np.broadcast_arrays(*entries), -1)
    return whole.reshape(whole.shape[:-1] + shape)
