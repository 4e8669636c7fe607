"""What the user says about the errors, with every name checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from numbers import Integral
from typing import Any

import numpy as np

from xlsmodel.blocks import error_key
from xlsmodel.errors import ModelError
from xlsmodel.problem.costs import Cost
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import items_of, require_names
from xlsmodel.symbolic.spec import Spec


class _Estimate(Enum):
    ESTIMATE = "ESTIMATE"

    def __repr__(self) -> str:
        return "xm.ESTIMATE"


ESTIMATE = _Estimate.ESTIMATE
"""In place of a standard deviation: estimate it from the data."""


@dataclass(frozen=True)
class Relative:
    """A standard deviation that is the share ``cv`` of the true value, not the measured one.

    ``cv`` is a number, an array, a column's name or ``ESTIMATE``.
    """

    cv: Any


@dataclass(frozen=True)
class Weights:
    """The weight matrices of the XLS cost, in place of standard deviations.

    Parameters
    ----------
    g, x
        The weights of the equations and of the measurements: a number, a diagonal or a matrix,
        ordered as ``Model.compile`` orders rows and entries. ``x`` may also map each variable to
        one of these. What is left out is exact, and a zero weight ignores a measurement.
    joint
        In place of both, one matrix over the equations' rows and then the entries.
    """

    g: Any = None
    x: Any = None
    joint: Any = None


@dataclass(frozen=True)
class Uncertainties:
    """The error model, keyed by variable or by ``error_key``.

    Each entry of ``levels`` lists the keys that one unknown variance scales. ``gains`` multiply
    the standard deviations.
    """

    sigma: Mapping[str, Any]
    levels: tuple[tuple[str, ...], ...] = ()
    relative: frozenset[str] = frozenset()
    correlation: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    covariance: Mapping[tuple[str, str], Any] = field(default_factory=dict)
    weights: Weights | None = None
    losses: tuple[Cost | None, Cost | None] = (None, None)
    absolute: bool = True
    gains: Mapping[str, float] = field(default_factory=dict)

    def split(self, parts: Mapping[str, tuple[str, ...]]) -> Uncertainties:
        """The same errors, circular, on the real and imaginary parts of complex quantities."""
        if self.weights is not None:
            raise ModelError("weights are for real data. Describe complex errors with sigma.")

        def each(keys: Any) -> tuple[str, ...]:
            return tuple(part for key in keys for part in parts.get(key, (key,)))

        def paired(links: Mapping[tuple[str, str], Any]) -> dict[tuple[str, str], Any]:
            return {
                pair: value
                for (a, b), value in links.items()
                for pair in zip(each([a]), each([b]), strict=False)
            }

        return replace(
            self,
            sigma={part: value for key, value in self.sigma.items() for part in each([key])},
            levels=tuple(map(each, self.levels)),
            relative=frozenset(each(self.relative)),
            correlation=paired(self.correlation),
            covariance=paired(self.covariance),
            gains={part: 0.5**0.5 for pair in parts.values() if len(pair) == 2 for part in pair},
        )


def describe(spec: Spec, options: Options) -> Uncertainties:
    """Check the names in the arguments that describe errors."""
    sigma, equation_sigma, _, correlation, covariance, absolute_sigma, weights, *_ = options
    loss, equation_loss = options.loss, options.equation_loss
    for argument, given in (("loss", loss), ("equation_loss", equation_loss)):
        if given is not None and not isinstance(given, Cost):
            raise ModelError(
                f"{argument} must be a loss such as xm.Huber(k) or xm.L1(), not {given!r}."
            )
    if not isinstance(absolute_sigma, Integral | np.bool_):
        raise ModelError(f"absolute_sigma must be True or False, not {absolute_sigma!r}.")
    if weights is not None:
        if not isinstance(weights, Weights):
            raise ModelError("weights must be xm.Weights(g=..., x=...) or xm.Weights(joint=...).")
        if any(given is not None for given in (sigma, equation_sigma, correlation, covariance)):
            raise ModelError(
                "weights stand in place of sigma, equation_sigma, correlation and covariance. "
                "Give the errors in one way only."
            )
    groups = [
        (_variables(spec, key, "sigma"), value)
        for key, value in items_of(sigma, "sigma", '{"y": 0.1}')
    ]
    if isinstance(equation_sigma, Mapping):
        groups += [(_equations(spec, k, "equation_sigma"), v) for k, v in equation_sigma.items()]
    elif equation_sigma is not None:
        groups += [(keys, equation_sigma) for keys in own_levels(spec)]

    spreads, levels = {}, []
    relative: set[str] = set()
    for keys, value in groups:
        if isinstance(value, Relative):
            if not set(keys) <= set(spec.variables):
                raise ModelError("xm.Relative is for measurements. Give it in sigma.")
            relative.update(keys)
            value = value.cv
        if value is ESTIMATE:
            levels.append(keys)
        for key in keys:
            if key in spreads:
                raise ModelError(f"the standard deviation of {key} is given twice.")
            spreads[key] = 1.0 if value is ESTIMATE else value
    if levels and not absolute_sigma and len(spreads) > sum(map(len, levels)):
        raise ModelError(
            "absolute_sigma=False already estimates one common factor, so it cannot be combined "
            "with xm.ESTIMATE. Drop one of the two."
        )
    covariances = _links(spec, covariance, "covariance")
    for a, b in covariances:
        if a == b and a in spreads:
            raise ModelError(f"{a} has both a sigma and a covariance. Give only one of them.")
    return Uncertainties(
        spreads,
        tuple(levels),
        frozenset(relative),
        _links(spec, correlation, "correlation"),
        covariances,
        weights,
        (loss, equation_loss),
        bool(absolute_sigma or levels),
    )


def own_levels(spec: Spec) -> list[tuple[str, ...]]:
    """Each equation by itself, except that those of a single row are too short, and share."""
    keys = {error_key(i): bool(equation.shifts) for i, equation in enumerate(spec.equations)}
    single_rows = tuple(key for key, runs in keys.items() if not runs)
    return [(key,) for key, runs in keys.items() if runs] + [single_rows] * bool(single_rows)


def _variables(spec: Spec, key: Any, argument: str) -> tuple[str, ...]:
    names = require_names(key, spec.variable_set, argument, "variable")
    for name in names:
        if name in spec.known or name in spec.latent:
            kind = "known, so free of error" if name in spec.known else "latent, so not measured"
            raise ModelError(f"{argument} names {name}, which the model declares {kind}.")
    return names


def _equations(spec: Spec, key: Any, argument: str) -> tuple[str, ...]:
    numbers = key if isinstance(key, tuple) else (key,)
    for number in numbers:
        if not isinstance(number, Integral) or not 0 <= int(number) < len(spec.equations):
            raise ModelError(
                f"{argument} names equation {number!r}, but the equations are numbered from 0 "
                f"to {len(spec.equations) - 1}."
            )
    return tuple(map(error_key, numbers))


def _links(spec: Spec, mapping: Any, argument: str) -> dict[tuple[str, str], Any]:
    links = {}
    for key, value in items_of(mapping, argument, '{("x", "y"): value}'):
        keys = [
            name
            for each in (key if isinstance(key, tuple) else (key,))
            for name in (_equations if isinstance(each, Integral) else _variables)(
                spec, each, argument
            )
        ]
        if len(keys) not in (1, 2) or (argument == "correlation" and len(set(keys)) != 2):
            raise ModelError(
                f"a key of {argument} is a pair of variables or equations, not {key!r}."
            )
        if (keys[-1], keys[0]) in links:
            raise ModelError(f"the {argument} of {keys[0]} and {keys[-1]} is given twice.")
        links[keys[0], keys[-1]] = value
    return links
