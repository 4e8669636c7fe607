"""Whether one model is a special case of another.

It is if some parameters of the larger give each row of each equation the value that it has in the
smaller. That is tried at a random point of the smaller, so it holds however the two are written.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np
from scipy import sparse

from xlsmodel.comparison.probes import Output, Probe
from xlsmodel.results.estimates import Estimates, quietly
from xlsmodel.symbolic.differential import initial_state
from xlsmodel.symbolic.names import base_of

# Two models agree if they differ by less than this share of the residuals.
_AGREEMENT = 1e-6
_LIMITS = {"ftol": 1e-4, "xtol": 1e-14, "gtol": None, "max_nfev": 60}
# A Jacobian with more entries than these stays sparse.
_MOST_DENSE = 2_000_000
# The ways to pair noise terms of different names that are tried.
_MOST_PAIRINGS = 24


class _Target(NamedTuple):
    """Some rows of an equation of the larger model, and the values that they are to have."""

    number: int
    rows: np.ndarray
    values: np.ndarray


@quietly
def is_nested(smaller: Estimates, larger: Estimates) -> bool:
    """The errors are described alike for both, but each may have found its own correlations."""
    if smaller.task.objective.evidence or larger.task.objective.evidence:
        return False
    small, large, rng = Probe(smaller), Probe(larger), np.random.default_rng(0)
    correlations = smaller.correlation.keys() - larger.correlation.keys()
    if correlations or small.numbers.keys() - large.numbers.keys():
        return False
    if _started(larger) - _started(smaller):
        return False
    variables = large.variables(rng) | small.variables(rng)
    draws = {term: small.draws(term, rng) for term in small.terms}
    small.assign(variables, draws)
    root, point = np.nan_to_num(smaller.uncertainty.root), small.estimate.copy()
    point[: len(root)] += root @ rng.normal(size=root.shape[1])
    for partners in _pairings(small, large):
        large.assign(variables, {partners[term]: values for term, values in draws.items()})
        targets = [*_targets(small, point, large)]
        has_room = sum(len(target.rows) for target in targets) > len(large.estimate)
        if has_room and any(_reaches(large, targets, at) for at in _starts(small, point, large)):
            return True
    return False


def _started(fit: Estimates) -> set[str]:
    """The states whose initial values are given."""
    return {initial_state(fit.task.spec.equations[number]) for number in fit.task.spec.initials}


def _pairings(small: Probe, large: Probe) -> Iterator[dict[Output, Output]]:
    """Which noise of the larger stands for each of the smaller: that of its name, or any like it.

    The rest must be free to vanish, or belong to latent variables that the smaller lacks.
    """
    named = {term: term for term, by in small.terms.items() if large.terms.get(term) == by}
    rest = [term for term in small.terms if term not in named]
    spare = [term for term in large.terms if term not in named]
    spare = [term for term in spare if term in small.numbers or term not in large.numbers]
    for chosen in islice(permutations(spare, len(rest)), _MOST_PAIRINGS):
        is_alike = [small.terms[term] for term in rest] == [large.terms[term] for term in chosen]
        if is_alike and all(map(large.is_estimated, {*spare} - {*chosen})):
            yield named | dict(zip(rest, chosen, strict=True))


def _targets(small: Probe, point: np.ndarray, large: Probe) -> Iterator[_Target]:
    for output, number in small.numbers.items():
        other, samples = large.numbers[output], small.samples(number)
        shared, own, rows = np.intersect1d(samples, large.samples(other), return_indices=True)
        goal = small.values(number, point)[own]
        is_live = (shared >= 0) & np.isfinite(goal + large.values(other, large.estimate)[rows])
        yield _Target(other, rows[is_live], goal[is_live])


def _starts(small: Probe, point: np.ndarray, large: Probe) -> Iterator[np.ndarray]:
    """The values of the same names, with the rest at zero or as fitted; and all as fitted."""
    known = dict(zip(small.problem.kernel.free, point, strict=False))
    named = np.full(len(large.estimate), np.nan)
    for place, name in enumerate(large.problem.kernel.free):
        named[place] = known.get(name, known.get(base_of(name), np.nan))
    for name, span in large.spans.items():
        own = point[small.spans.get(name, slice(0))]
        named[span] = own if len(own) == span.stop - span.start else known.get(name, np.nan)
    yield np.nan_to_num(named)
    yield np.where(np.isnan(named), large.estimate, named)
    yield large.estimate


def _reaches(large: Probe, targets: list[_Target], start: np.ndarray) -> bool:
    from scipy.optimize import least_squares

    parts = [(*target, np.linalg.norm(target.values) or 1.0) for target in targets]

    def misses(point: np.ndarray) -> np.ndarray:
        return np.hstack(
            [(large.values(n, point)[at] - goal) / size for n, at, goal, size in parts]
        )

    def slopes(point: np.ndarray) -> sparse.csr_array | np.ndarray:
        whole = sparse.vstack([large.slopes(n, point)[at] / size for n, at, _, size in parts])
        return whole.toarray() if np.prod(whole.shape) <= _MOST_DENSE else whole

    found = misses(start)
    if _AGREEMENT < np.linalg.norm(found) < np.inf and len(start):
        with suppress(np.linalg.LinAlgError):
            found = least_squares(misses, start, slopes, x_scale="jac", **_LIMITS).fun
    return bool(np.linalg.norm(found) <= _AGREEMENT)
