"""What the user says about the errors, with every name checked."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from itertools import combinations, compress
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from xlsmodel.blocks import Key, error_key
from xlsmodel.errors import ModelError, suggestion
from xlsmodel.problem.costs import Cost
from xlsmodel.problem.options import Options
from xlsmodel.problem.samples import items_of, require_names
from xlsmodel.symbolic.spec import Spec

# What the user gave for each pair of variables or equations.
Links = Mapping[tuple[Key, Key], object]


class Unknown(Enum):
    """The type of ``ESTIMATE``."""

    ESTIMATE = "ESTIMATE"

    def __repr__(self) -> str:
        return "xm.ESTIMATE"


ESTIMATE = Unknown.ESTIMATE
"""In place of a standard deviation: estimate it from the data."""


@dataclass(frozen=True)
class Relative:
    """A standard deviation that is the share ``cv`` of the true value, not the measured one.

    ``cv`` is a number, an array, a column's name or ``ESTIMATE``.
    """

    cv: Any


@dataclass(frozen=True)
class Poisson:
    """In place of a standard deviation: the readings are counts, and the true values their means.

    They are fitted by their own likelihood, in which a count of zero is ordinary.
    """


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


class Uncertainties(NamedTuple):
    """The error model, keyed by variable or by ``error_key``.

    Each entry of ``levels`` lists the keys that one unknown variance scales. ``gains`` multiply
    the standard deviations. The correlations of the ``unknown_links`` are to be estimated.
    """

    sigma: Mapping[Key, object]
    levels: tuple[tuple[Key, ...], ...]
    relative: frozenset[Key]
    correlation: Links
    covariance: Links
    weights: Weights | None
    losses: tuple[Cost | None, Cost | None]
    absolute: bool
    gains: Mapping[Key, float]
    unknown_links: tuple[tuple[Key, Key], ...] = ()
    counted: tuple[Key, ...] = ()

    def split(self, parts: Mapping[Key, tuple[Key, ...]]) -> Uncertainties:
        """The same errors, circular, on the real and imaginary parts of complex quantities."""
        if self.weights is not None:
            raise ModelError("weights are for real data. Describe complex errors with sigma.")
        if self.counted:
            raise ModelError("xm.Poisson() is for models whose data are all real.")

        def each(keys: Iterable[Key]) -> tuple[Key, ...]:
            return tuple(part for key in keys for part in parts.get(key, (key,)))

        def paired(links: Links) -> Links:
            return {
                pair: value
                for (a, b), value in links.items()
                for pair in zip(each([a]), each([b]), strict=False)
            }

        return self._replace(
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
    if not isinstance(absolute_sigma, (int, Integral, np.bool_)):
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
        (_sources(spec, key, "sigma"), value)
        for key, value in items_of(sigma, "sigma", '{"y": 0.1}')
    ]
    if equation_sigma is not None:
        groups += (
            [(_equations(spec, key, "equation_sigma"), v) for key, v in equation_sigma.items()]
            if isinstance(equation_sigma, Mapping)
            else [(keys, equation_sigma) for keys in equation_levels(spec)]
        )

    sigmas: dict[Key, object] = {}
    levels = []
    relative: set[Key] = set()
    counted: tuple[Key, ...] = ()
    for keys, value in groups:
        if value is Poisson:
            raise ModelError("write xm.Poisson(), with its brackets.")
        if isinstance(value, Poisson):
            if not set(keys) <= set(spec.variables):
                raise ModelError("xm.Poisson() is for measurements. Give it in sigma.")
            counted, value = counted + keys, 1.0
        if isinstance(value, Relative):
            if not set(keys) <= set(spec.variables):
                raise ModelError("xm.Relative is for measurements. Give it in sigma.")
            relative.update(keys)
            value = value.cv
        if value is ESTIMATE:
            levels.append(keys)
        for key in keys:
            if key in sigmas:
                raise ModelError(f"the standard deviation of {spec.called(key)} is given twice.")
            sigmas[key] = 1.0 if value is ESTIMATE else value
    if levels and not absolute_sigma and len(sigmas) > sum(map(len, levels)):
        raise ModelError(
            "absolute_sigma=False already estimates one common factor, so it cannot be combined "
            "with xm.ESTIMATE. Drop one of the two."
        )
    covariances = _links(spec, covariance, "covariance")
    for a, b in covariances:
        if a == b and a in sigmas:
            raise ModelError(
                f"{spec.called(a)} has both a sigma and a covariance. Give only one of them."
            )
    if correlation is ESTIMATE:
        correlation = dict.fromkeys(combinations(_row_errors(spec), 2), ESTIMATE)
        if not correlation:
            raise ModelError(
                "correlation=xm.ESTIMATE is for the errors of several equations, and the model has "
                'one. For two variables, name them: correlation={("x", "y"): xm.ESTIMATE}.'
            )
    correlations = _links(spec, correlation, "correlation")
    if counted and {*counted} & {key for pair in (*correlations, *covariances) for key in pair}:
        raise ModelError("counts are independent, and take no correlation or covariance.")
    return Uncertainties(
        sigmas,
        tuple(levels),
        frozenset(relative),
        {pair: value for pair, value in correlations.items() if value is not ESTIMATE},
        covariances,
        weights,
        (loss, equation_loss),
        bool(absolute_sigma or levels),
        {},
        tuple(pair for pair, value in correlations.items() if value is ESTIMATE),
        counted,
    )


@lru_cache(maxsize=128)
def equation_levels(spec: Spec) -> tuple[tuple[Key, ...], ...]:
    """Each equation by itself, except that those of a single row are too short, and share."""
    keys = {error_key(number): bool(spec.equations[number].shifts) for number in spec.written}
    single_rows = tuple(key for key, runs in keys.items() if not runs)
    separate = tuple((key,) for key, runs in keys.items() if runs)
    return (*separate, single_rows) if single_rows else separate


def with_default_levels(
    spec: Spec, errors: Uncertainties, options: Options, may_default: bool
) -> Uncertainties:
    """An unknown level for each noise term that has none, and for rows with no other error."""
    terms = [error_key(number) for number in spec.noise_numbers.values()]
    described = {*errors.sigma, *(key for pair in errors.covariance for key in pair)}
    unknown = [key for key in terms if key not in described]
    if may_default and not described.difference(terms):
        # A level that is given describes the errors, but that of a group leaves its rows none.
        numbers = [n for n in _row_errors(spec) if n in spec.written]
        has_effect = (any(s.grouping for s in spec.equations[n].slots) for n in numbers)
        unknown += map(error_key, compress(numbers, has_effect) if described else numbers)
    if unknown and not options.absolute_sigma and described:
        raise ModelError(
            "absolute_sigma=False estimates one common factor, so each noise term and equation "
            "needs its sigma."
        )
    return errors._replace(
        sigma={**errors.sigma, **dict.fromkeys(unknown, 1.0)},
        levels=(*errors.levels, *((key,) for key in unknown)),
        absolute=errors.absolute or bool(unknown),
    )


def _row_errors(spec: Spec) -> list[int]:
    """The equations whose errors make the scatter of the rows: a noise term's, for any with one."""
    terms = {name: n for name, n in spec.noise_numbers.items() if name not in spec.by_label}
    has_none = (terms.keys().isdisjoint(s.variable for s in e.slots) for e in spec.equations)
    return [*compress(spec.written, has_none), *terms.values()]


@lru_cache(maxsize=1024)
def _sources(spec: Spec, key: Hashable, argument: str) -> tuple[Key, ...]:
    """Measured variables, and for noise terms the errors of their equations."""
    names, terms = require_names(key, spec.visible, argument, "variable"), spec.noise_numbers
    for name in names:
        if name not in spec.fallible and name not in terms:
            kind = "known, so free of error" if name in spec.known else "latent, so not measured"
            raise ModelError(f"{argument} names {name}, which the model declares {kind}.")
    return tuple(error_key(terms[name]) if name in terms else name for name in names)


def _equations(spec: Spec, key: Hashable, argument: str) -> tuple[Key, ...]:
    numbers = key if isinstance(key, tuple) else (key,)
    for number in numbers:
        if not isinstance(number, Integral) or not 0 <= int(number) < len(spec.equations):
            raise ModelError(
                f"{argument} names equation {number!r}, but the equations are numbered from 0 "
                f"to {len(spec.written) - 1}."
                + f" {suggestion(number, spec.equation_numbers)}"
                * bool(spec.equation_numbers)
            )
    return tuple(map(error_key, numbers))


def _links(spec: Spec, mapping: object, argument: str) -> Links:
    links: dict[tuple[Key, Key], object] = {}
    for key, value in items_of(mapping, argument, '{("x", "y"): value}'):
        keys = [
            name
            for each in (key if isinstance(key, tuple) else (key,))
            for name in (_equations if isinstance(each, Integral) else _sources)(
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
