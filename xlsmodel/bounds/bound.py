"""From the information to the least covariance, in the user's names."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np

from xlsmodel.bounds.information import Information, information, unknown_starts
from xlsmodel.errors import DataError, IdentifiabilityError, ModelError, listed
from xlsmodel.estimation.groups import MOST_ENTRIES
from xlsmodel.problem.build import parameter_names
from xlsmodel.problem.options import Options
from xlsmodel.results.estimates import quietly
from xlsmodel.results.named import Named, frozen
from xlsmodel.results.reports.report import aligned, captioned
from xlsmodel.simulation.experiment import Experiment, plan_experiment
from xlsmodel.symbolic.labelling import labelled
from xlsmodel.symbolic.spec import Groups, Spec

# The information is worked out again in a better basis, while it is outside this range in the last.
_WEAK, _STRONG, _MOST_PASSES = 1e-3, 1e2, 4
# No pass stretches a direction's variance by more than this, as its digits may all be rounding.
_MOST_STRETCH = 1e6
# A parameter has a part in an unseen direction from this share of the largest part.
_INVOLVED = 1e-3


@dataclass(frozen=True, eq=False, repr=False)
class Bound:
    """The least errors that an unbiased estimator could have. It prints as a table.

    Attributes
    ----------
    params
        parameter → the true value at which the bound holds.
    stderr
        parameter → the least standard deviation; 0 if it is fixed.
    cov
        The least covariance, ordered as ``Fit.cov`` is.
    assumptions
        Which bound this is: what it takes as known, and as unknown.
    """

    params: Named[complex]
    stderr: Named[float]
    cov: np.ndarray
    assumptions: str

    def _table(self) -> list[list[str]]:
        rows = ([n, f"{true:.6g}", f"{self.stderr[n]:.3g}"] for n, true in self.params.items())
        return [["parameter", "true", "least std"], *rows]

    def __repr__(self) -> str:
        notes = textwrap.wrap(self.assumptions, 88)
        return "\n".join(["Cramer-Rao bound", *aligned(self._table()), *notes])

    def _repr_html_(self) -> str:
        return captioned(f"Cramer-Rao bound. {self.assumptions}", self._table())


@quietly
def cramer_rao(
    spec: Spec, params: object, n_or_inputs: object, options: Options, truth: object, fixed: object
) -> Bound:
    """See ``Model.cramer_rao``."""
    if isinstance(fixed, Mapping):
        raise ModelError('fixed names parameters, as in fixed="a b". Their values are in params.')
    if options.below or options.above:
        raise ModelError("there is no bound for readings that limits cut.")
    experiment = plan_experiment(spec, params, n_or_inputs, options, truth)
    if spec.groups.of:
        spec = _with_entries(spec, experiment.problem.spec.groups)
        experiment = plan_experiment(spec, params, n_or_inputs, options, truth)
    planned, pairing = experiment.problem, experiment.pairing
    held = [part for name in parameter_names(spec, fixed, "fixed") for part in pairing.of(name)]
    names = planned.spec.parameters
    free = [place for place, name in enumerate(names) if name not in held]
    if not free:
        raise ModelError("the model has no free parameter, so there is nothing to bound.")
    found = information(experiment, held)
    root = np.zeros((len(names), len(free)))
    root[free] = _inverse_root(found)
    errors = dict(zip(names, np.linalg.norm(root, axis=1), strict=True))
    return Bound(
        Named(pairing.join(planned.fixed, spec.parameters)),
        Named(pairing.join(errors, spec.parameters, in_quadrature=True)),
        frozen(root @ root.T),
        _assumptions(spec, experiment, found),
    )


def _with_entries(spec: Spec, groups: Groups) -> Spec:
    """The model for the labels of the experiment, with each entry of a group as a parameter."""
    if (count := sum(map(len, groups.entries.values()))) > MOST_ENTRIES:
        raise ModelError(
            f"the groups have {count:,} entries, and a bound takes up to {MOST_ENTRIES}. Plan for "
            "fewer labels: the information on shared parameters adds up over them."
        )
    labels = tuple((by, tuple(texts.items())) for by, texts in groups.labels.items())
    return labelled(spec, labels, frozenset()) if labels else spec


def _inverse_root(found: Information) -> np.ndarray:
    """R, such that R R' is the inverse of the information."""
    if not np.isfinite(found.norms).all():
        raise DataError("the equations have no finite derivatives at these parameters and inputs.")
    norms = np.where(found.norms > 0, found.norms, 1.0)
    basis = np.diag(1 / norms)
    for _ in range(_MOST_PASSES):
        strengths, directions = np.linalg.eigh(np.nan_to_num(found.along(basis)))
        basis = basis @ directions / np.sqrt(np.maximum(strengths, 1 / _MOST_STRETCH))
        if strengths[0] > _WEAK and strengths[-1] < _STRONG:
            break
    if strengths[0] > _WEAK:
        return basis
    parts = np.abs(norms[:, None] * basis[:, strengths <= _WEAK]).max(1)
    names = [*compress(found.problem.kernel.free, parts > _INVOLVED * parts.max())]
    raise IdentifiabilityError(
        f"this experiment could not determine {listed(names)}, so the bound is infinite. Vary the "
        "inputs, take more samples, or name a parameter that is known in fixed=."
    )


def _assumptions(spec: Spec, experiment: Experiment, found: Information) -> str:
    problem, parts = found.problem, experiment.pairing.of
    sentences = ["It holds for unbiased estimators, with the sizes of the errors known."]
    given = problem.spec.variable_set - (
        problem.spec.outputs if experiment.are_generated else set()
    )
    if noisy := [n for n in spec.visible if parts(n)[0] in given & problem.noise.uncertain]:
        sentences.append(
            f"The true values of {listed(noisy)} are unknown constants. As their number grows with "
            "the record, no estimator need reach the bound."
        )
    if experiment.needs_law:
        sentences.append("Each record starts in the stationary law.")
    elif unknown_starts(experiment):
        sentences.append("The samples before a record are unknown.")
    if found.runs:
        sentences.append(f"The information is a mean over {found.runs:,} simulated records.")
    return " ".join(sentences)
