"""Earlier measurements of some parameters, each with a normal error."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from xlsmodel.arrays import LARGEST_ERROR
from xlsmodel.errors import DataError, ModelError
from xlsmodel.estimation.terms.base import Evidence
from xlsmodel.problem.build import parameter_values
from xlsmodel.problem.input.groups import label_text
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import items_of
from xlsmodel.symbolic.complex_pairs import Pairing
from xlsmodel.symbolic.spec import Spec


@dataclass(frozen=True, eq=False)
class Prior(Evidence):
    """``values`` (members or 1, rows) measure the entries ``columns`` of θ."""

    rows: int
    suggestion: np.ndarray
    columns: list[int]
    values: np.ndarray
    sigmas: np.ndarray

    def residuals(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        jacobian = np.zeros((len(theta), self.rows, theta.shape[1]))
        jacobian[:, range(self.rows), self.columns] = 1 / self.sigmas
        return (theta[:, self.columns] - self.values) / self.sigmas, jacobian

    def take(self, members: np.ndarray) -> Prior:
        return self if len(self.values) == 1 else replace(self, values=self.values[members])

    def redrawn(self, theta: np.ndarray, rng: np.random.Generator, runs: int) -> Prior:
        return replace(self, values=rng.normal(theta[self.columns], self.sigmas, (runs, self.rows)))


def by_entry(spec: Spec, prior: object) -> list[tuple[Any, Any]]:
    """The items of ``prior=``, with a mapping from labels spread over their entries."""
    found = []
    for key, given in items_of(prior, "prior", '{"a": (1.2, 0.1)}'):
        if spec.groups.entries and hasattr(given, "items"):
            found += [(f"{key}[{label_text(label)}]", pair) for label, pair in given.items()]
        else:
            found.append((key, given))
    return found


def priors(
    spec: Spec, pairing: Pairing, free: tuple[str, ...], options: Options
) -> tuple[Prior, ...]:
    """The evidence in ``prior=``. A complex parameter's sigma is shared between its two parts."""
    if not (given := by_entry(spec, options.prior)):
        return ()
    for key, pair in given:
        if not (
            isinstance(pair, tuple | list | np.ndarray) and np.iterable(pair) and len(pair) == 2
        ):
            raise DataError(f"prior[{key!r}] must be a value and its sigma, not {pair!r}.")
        sigma = float(pair[1]) if isinstance(pair[1], Real) else 1.0  # other types are read below
        if not 1 / LARGEST_ERROR < sigma < LARGEST_ERROR:
            raise DataError(
                f"the sigma in the prior of {key} is {sigma:g}, but must lie between "
                f"{1 / LARGEST_ERROR:g} and {LARGEST_ERROR:g}. To hold {key} at its value, use "
                "fixed=; to leave it free, give no prior."
            )
    values, sigmas = (parameter_values(spec, {k: p[i] for k, p in given}, "prior") for i in (0, 1))
    rows = []
    for name, deviation in sigmas.items():
        parts, value = pairing.of(name), complex(values[name])
        if parts[0] not in free:
            raise ModelError(f"{name} is fixed, and so takes no prior. Give only one of the two.")
        if isinstance(deviation, complex) or not deviation > 0:
            raise DataError(
                f"the sigma in the prior of {name} is {deviation:g}, but must be positive."
            )
        if value.imag and len(parts) == 1:
            raise DataError(f"{name} is real in this fit, but its prior has the value {value}.")
        for part, number in zip(parts, (value.real, value.imag), strict=False):
            rows.append((free.index(part), number, deviation / np.sqrt(len(parts))))
    columns, means, deviations = map(list, zip(*rows, strict=True))
    suggestion = np.full(len(free), np.nan)
    suggestion[columns] = means
    return (Prior(len(rows), suggestion, columns, np.array([means]), np.array(deviations)),)
