"""Arguments that name an equation or a whole vector, in the numbers and entries of the engine."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.errors import ModelError
from xlsmodel.problem.input.tables import is_table
from xlsmodel.problem.input.vectors import entries_in
from xlsmodel.problem.options import Options
from xlsmodel.problem.uncertainties import ESTIMATE, Relative
from xlsmodel.symbolic.names import Shape, base_of, entry_name, family
from xlsmodel.symbolic.spec import Spec, label_variable


class _Entries(NamedTuple):
    keys: Sequence[Hashable]
    shape: Shape = ()


def spelt_out(spec: Spec, options: Options) -> Options:
    """What names nothing here is left for the reader of that argument to refuse."""
    if not spec.has_aliases:
        return options
    levels, count = options.equation_sigma, len(spec.written)
    if spec.variable_shapes and count > 1 and not isinstance(levels, Mapping):
        levels = dict(enumerate(entries_in(levels, (count,)) or ())) or levels
    for argument in ("fixed", "start"):
        require_shapes(spec, getattr(options, argument), argument)
    variables, either = _Keys(spec, equations=False), _Keys(spec)
    return options._replace(
        sigma=variables.keyed(options.sigma),
        equation_sigma=_Keys(spec, variables=False).keyed(levels),
        columns=_headers(spec, options.columns),
        correlation=either.paired(options.correlation, is_correlation=True),
        covariance=either.paired(options.covariance, is_correlation=False),
        initial=variables.keyed(options.initial),
        start=variables.keyed(options.start),
        below=variables.keyed(options.below),
        above=variables.keyed(options.above),
    )


def by_entry(spec: Spec, given: object) -> Any:
    """Any other mapping from variables or equations, such as the ``sigma`` of new data."""
    return _Keys(spec).keyed(given) if spec.has_aliases else given


def require_shapes(spec: Spec, values: Any, argument: str) -> None:
    """A matrix that is turned the wrong way has the right number of entries."""
    grouped = {*map(base_of, spec.groups.of)}
    for key, value in values.items() if isinstance(values, Mapping) else ():
        is_whole = str(key) in spec.variable_shapes or str(key) in grouped
        shape = None if is_whole else spec.glossary.shapes.get(str(key))
        given = np.shape(np.asarray(value, object)) if shape else ()
        if shape and [n for n in given if n > 1] not in ([], [n for n in shape if n > 1]):
            raise ModelError(f"{argument}[{key!r}] has shape {given}, but {key} has shape {shape}.")


class _Keys:
    """Where both kinds can be keys, a variable that may have errors comes before an equation."""

    def __init__(self, spec: Spec, variables: bool = True, equations: bool = True) -> None:
        self._variables = spec.variables if variables else ()
        self._numbers = spec.equation_numbers if equations else {}
        self._fallible = spec.fallible | spec.noise

    def keyed(self, given: object) -> object:
        """What is given for one entry comes before what is given for its whole vector."""
        if not isinstance(given, Mapping):
            return given
        wholes: dict[Hashable, object] = {}
        singles: dict[Hashable, object] = {}
        for key, value in given.items():
            if isinstance(key, tuple):
                singles[tuple(k for part in key for k in self._entries(part).keys)] = value
            elif (entries := self._entries(key)).shape:
                wholes |= zip(entries.keys, _shares(value, entries), strict=True)
            elif entries.keys[0] in singles:
                raise ModelError(f"{key!r} is given twice, by name and by number.")
            else:
                singles[entries.keys[0]] = value
        return wholes | singles

    def paired(self, given: object, is_correlation: bool) -> object:
        if not isinstance(given, Mapping):
            return given
        return dict(link for item in given.items() for link in self._links(*item, is_correlation))

    def _links(
        self, key: Hashable, value: object, is_correlation: bool
    ) -> Iterator[tuple[Hashable, object]]:
        """Two vectors pair off entry by entry. The correlation of one is that among its entries."""
        sides = [*map(self._entries, key if isinstance(key, tuple) else (key,))]
        if len(shapes := {side.shape for side in sides}) > 1:
            raise ModelError(f"{key!r} pairs the shapes {sides[0].shape} and {sides[-1].shape}.")
        if is_correlation and len(sides) == 1 and any(shapes):
            yield from _within(key, sides[0].keys, value)
            return
        shares = _shares(value, sides[0]) if is_correlation and any(shapes) else None
        for place, keys in enumerate(zip(*(side.keys for side in sides), strict=True)):
            yield keys if isinstance(key, tuple) else keys[0], shares[place] if shares else value
        if not sides:
            yield key, value

    def _entries(self, key: Hashable) -> _Entries:
        variables, equations = (
            family(str(key), among) for among in (self._variables, self._numbers)
        )
        if equations and not (variables and self._fallible.intersection(variables.names)):
            return _Entries([self._numbers[name] for name in equations.names], equations.shape)
        return _Entries(*variables) if variables and variables.shape else _Entries([key])


def _shares(value: object, entries: _Entries) -> list[Any]:
    """Each entry's own part of a value whose last axes are theirs; or else the whole, for each."""
    if isinstance(value, Relative):
        return [*map(Relative, _shares(value.cv, entries))]
    if isinstance(value, Mapping):  # from the labels of records
        shares = {label: _shares(each, entries) for label, each in value.items()}
        return [
            {label: each[k] for label, each in shares.items()} for k in range(len(entries.keys))
        ]
    is_array = is_table(value) or np.iterable(value)
    parts = entries_in(value, entries.shape) if is_array and not isinstance(value, str) else None
    return parts or [value] * len(entries.keys)


def _within(
    name: Hashable, keys: Sequence[Hashable], value: Any
) -> Iterator[tuple[Hashable, object]]:
    """From one value for all the pairs, or from their matrix."""
    size, is_single = len(keys), value is ESTIMATE or np.isscalar(value)
    parts = None if is_single else entries_in(value, (size, size))
    if not is_single and not (
        parts
        and np.allclose(parts[:: size + 1], 1)
        and np.allclose(parts, [parts[j * size + i] for i, j in np.ndindex(size, size)])
    ):
        raise ModelError(
            f"correlation[{name!r}] must be one value, or a symmetric matrix of shape "
            f"{(size, size)} with ones on its diagonal."
        )
    for i, j in combinations(range(size), 2):
        yield (keys[i], keys[j]), parts[i * size + j] if parts else value


def _headers(spec: Spec, columns: object) -> object:
    if not isinstance(columns, Mapping):
        return columns
    found: dict[Hashable, object] = {}
    for key, given in columns.items():
        if not (shape := spec.variable_shapes.get(str(key))):
            is_group = str(key) in spec.groups.columns and str(key) not in spec.variable_set
            found[label_variable(str(key)) if is_group else key] = given
            continue
        headers = np.array(
            [*given] if np.iterable(given) and not isinstance(given, str) else given, object
        )
        if headers.ndim and headers.shape != shape:
            raise ModelError(
                f"columns[{key!r}] has shape {headers.shape}, but {key} has shape {shape}."
            )
        for index in np.ndindex(shape):
            header = headers[index] if headers.ndim else entry_name(str(given), index)
            found.setdefault(entry_name(str(key), index), header)
    return found
