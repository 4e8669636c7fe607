"""Arguments that use an equation's name, rewritten in the numbers that the engine knows."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from xlsmodel.errors import ModelError
from xlsmodel.problem.options import Options
from xlsmodel.symbolic.spec import Spec


def spelt_out(spec: Spec, options: Options) -> Options:
    """What names nothing here is left for the reader of that argument to refuse."""
    if not spec.has_aliases:
        return options
    return options._replace(
        equation_sigma=_keyed(spec, options.equation_sigma, variables=False),
        correlation=_keyed(spec, options.correlation),
        covariance=_keyed(spec, options.covariance),
    )


def with_equations(spec: Spec, sigma: object) -> object:
    """The ``sigma`` of new data, which has keys of both kinds."""
    return _keyed(spec, sigma) if spec.has_aliases else sigma


def _keyed(spec: Spec, given: Any, variables: bool = True) -> object:
    """Where ``variables`` can be keys too, one that may have errors keeps its name."""
    if not isinstance(given, Mapping):
        return given

    def number(key: Hashable) -> Hashable:
        is_variable = variables and str(key) in spec.fallible
        return key if is_variable else spec.equation_numbers.get(str(key), key)

    found = {}
    for key, value in given.items():
        new = tuple(map(number, key)) if isinstance(key, tuple) else number(key)
        if new in found:
            raise ModelError(f"{key!r} is given twice, by name and by number.")
        found[new] = value
    return found
