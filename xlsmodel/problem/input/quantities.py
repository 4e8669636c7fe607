"""Columns that carry units or uncertainties, and the arguments that must agree with them."""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from xlsmodel.errors import DataError
from xlsmodel.problem.input.angles import radians_in, require_radians
from xlsmodel.problem.input.foreign import as_array, is_quantity, unwrapped
from xlsmodel.problem.input.numbers import is_uncertain
from xlsmodel.problem.input.tables import Table
from xlsmodel.problem.input.units import Unit, Units, unit_of
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import PerRecord, headers_of
from xlsmodel.problem.uncertainties import ESTIMATE, Relative
from xlsmodel.symbolic.names import names_of
from xlsmodel.symbolic.spec import Spec

_PLAIN = Unit("")
_PLAIN_TYPES = {type(None), type(ESTIMATE), int, float}


def may_hold_quantities() -> bool:
    """No column or argument can carry a unit or an uncertainty until its package is loaded."""
    return "pint" in sys.modules or "uncertainties" in sys.modules


def read_quantities(
    specs: Sequence[Spec], tables: Sequence[Table], options: Options, fitted: Units | None
) -> tuple[Options, Units | None]:
    """The options in plain numbers, and the unit that each table is now to give each column in.

    That is the unit in which the column was ``fitted``, or else that of the first record.
    """
    headers = headers_of(specs, options.columns)
    if fitted is None and _is_plain(tables, headers.values(), options):
        return options, None
    units = Units(*map(dict, fitted or ({}, {})))
    for name, header in headers.items():
        found = (unit_of(table.raw(header)) for table in tables if header in table)
        if unit := units.variables.get(name) or next(filter(None, found), None):
            units.variables[name] = unit
            _check_angle(specs, name, unit, [t.raw(header) for t in tables if header in t], options)
    converter = _Converter(specs[0], tables, headers, units)
    options = options._replace(
        sigma=converter.keyed(options.sigma, "sigma", is_difference=True),
        equation_sigma=converter.equation_sigma(options.equation_sigma),
        correlation=converter.correlation(options.correlation),
        covariance=converter.covariance(options.covariance),
        initial=converter.keyed(options.initial, "initial"),
        start=converter.keyed(options.start, "start"),
    )
    by_header = {headers[name]: unit for name, unit in units.variables.items()}
    for table in tables:
        table.units = units.sigma_columns | by_header
    known = frozenset().union(*(spec.known for spec in specs))
    measured = {name: header for name, header in headers.items() if name not in known}
    return _with_stated_sigmas(options, tables, measured), units if any(units) else None


def _check_angle(
    specs: Sequence[Spec], name: str, unit: Unit, columns: Sequence[object], options: Options
) -> None:
    column = next((each for each in columns if unit_of(each) == unit), None)
    if (factor := radians_in(column)) != 1:
        given = options.fixed.items() if isinstance(options.fixed, Mapping) else ()
        fixed = {str(key): value for key, value in given if isinstance(value, int | float)}
        for spec in specs:
            require_radians(spec, name, factor, fixed)


def _is_plain(tables: Sequence[Table], headers: Collection[str], options: Options) -> bool:
    """Whether all is plain arrays and numbers, so that the commonest fit pays next to nothing."""
    columns = [table.raw(header) for table in tables for header in headers if header in table]
    given = (
        options.sigma,
        options.equation_sigma,
        options.correlation,
        options.covariance,
        options.initial,
        options.start,
    )
    values = [
        value for each in given for value in (each.values() if type(each) is dict else [each])
    ]
    return all(
        each.dtype != object if type(each) is np.ndarray else type(each) in _PLAIN_TYPES
        for each in columns + values
    )


class _Converter:
    """Turns arguments into the units of their variables, and notes those of the sigma columns."""

    def __init__(
        self, spec: Spec, tables: Sequence[Table], headers: dict[str, str], units: Units
    ) -> None:
        self._spec, self._tables, self._headers, self._units = spec, tables, headers, units

    def keyed(self, given: object, argument: str, is_difference: bool = False) -> object:
        if not isinstance(given, Mapping):
            return given
        converted = dict(given)
        for key, value in given.items():
            if self._has_unit(value) and (units := self._units_of(key)):
                what = f"{argument}[{key!r}]"
                if len(units) > 1:
                    raise DataError(f"{what} is for columns in different units. Give it for each.")
                converted[key] = self._value(value, Unit(units.pop(), is_difference), what)
        return converted

    def equation_sigma(self, given: object) -> object:
        if isinstance(given, Mapping) or not self._has_unit(given):
            return self.keyed(given, "equation_sigma", is_difference=True)
        each = dict.fromkeys(range(len(self._spec.equations)), given)
        return self.keyed(each, "equation_sigma", is_difference=True)

    def correlation(self, given: object) -> object:
        is_convertible = isinstance(given, Mapping) and self._has_unit(given)
        return self._value(given, _PLAIN, "A correlation") if is_convertible else given

    def covariance(self, given: object) -> object:
        if not isinstance(given, Mapping):
            return given
        converted = dict(given)
        for key, value in given.items():
            if is_quantity(value):
                pair = (key[0], key[-1]) if isinstance(key, tuple) else (key, key)
                product = "*".join(f"({min(self._units_of(k), default='') or 1})" for k in pair)
                converted[key] = Unit(product).magnitude(value, f"covariance[{key!r}]")
        return converted

    def _units_of(self, key: object) -> set[str]:
        """Those of the variables in a key; an equation has that of the variable on its left."""
        found = set()
        for part in key if isinstance(key, tuple) else (key,):
            if isinstance(part, Integral):
                equations = self._spec.equations[int(part) :][:1]
                names = [s.variable for e in equations for s in e.slots if s.symbol == e.left]
                found.add(self._units.variables.get("".join(names), _PLAIN).name)
            else:
                names = [name for name in names_of(part) if name in self._headers]
                found |= {self._units.variables.get(name, _PLAIN).name for name in names}
        return found

    def _has_unit(self, value: object) -> bool:
        if isinstance(value, Relative):
            return self._has_unit(value.cv)
        if isinstance(value, str):
            return any(unit_of(table.raw(value)) for table in self._tables if value in table)
        if isinstance(value, Mapping | list | tuple):
            entries = value.values() if isinstance(value, Mapping) else value
            return any(self._has_unit(e) for e in entries if not isinstance(e, float | int))
        return is_quantity(unwrapped(value))

    def _value(self, value: object, unit: Unit, what: str) -> object:
        if isinstance(value, Relative):
            return Relative(self._value(value.cv, _PLAIN, what))
        if isinstance(value, Mapping):
            return {label: self._value(each, unit, what) for label, each in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(self._value(each, unit, what) for each in value)
        if isinstance(value, str) and self._units.sigma_columns.setdefault(value, unit) != unit:
            raise DataError(f"{what} names {value!r}, which is also read in another unit.")
        return unit.magnitude(value, what)


def _with_stated_sigmas(
    options: Options, tables: Sequence[Table], headers: Mapping[str, str]
) -> Options:
    """Each column of uncertain numbers gives its own sigmas, unless its errors are described."""
    arguments: list[Any] = [{} if a is None else a for a in (options.sigma, options.covariance)]
    if options.weights is not None or not all(isinstance(each, Mapping) for each in arguments):
        return options
    stated = {}
    for name, header in headers.items():
        sigmas = [_stated_sigmas(table, header) for table in tables]
        if any(sigma is not None for sigma in sigmas):
            stated[name] = PerRecord(np.array(0.0) if each is None else each for each in sigmas)
    if not stated:
        return options
    keys = [*arguments[0], *(key for key in arguments[1] if len({*np.ravel(key)}) == 1)]
    parts = [part for key in keys for part in (key if isinstance(key, tuple) else (key,))]
    described = names_of([part for part in parts if not isinstance(part, Integral)])
    stated = {name: sigmas for name, sigmas in stated.items() if name not in described}
    return options._replace(sigma={**stated, **arguments[0]} or None)


def holds_uncertainties(column: object) -> bool:
    if getattr(getattr(column, "dtype", None), "kind", "O") != "O":
        return False
    entries = as_array(column)
    return entries.dtype == object and any(map(is_uncertain, entries.flat))


def _stated_sigmas(table: Table, header: str) -> np.ndarray | None:
    if header not in table or not holds_uncertainties(table.raw(header)):
        return None
    entries = table.array(header)
    sigmas = [entry.std_dev if is_uncertain(entry) else 0.0 for entry in entries.flat]
    return np.reshape(sigmas, entries.shape)
