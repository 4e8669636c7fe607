"""``initial="stationary"``: the samples before each record follow the recursion's own law."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xlsmodel.blocks import Block, Kind
from xlsmodel.caching import cached
from xlsmodel.errors import DataError, ModelError, listed
from xlsmodel.linalg import small
from xlsmodel.linalg.pieces import Piece
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.conditional import given_groups
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.samples import held_before
from xlsmodel.problem.steady import UNIT_ROOT, SteadyState
from xlsmodel.problem.transition import has_outputs
from xlsmodel.symbolic.spec import Spec

# A pole is fixed if it leaves no more than this of the characteristic polynomial at another θ.
_SAME_POLE = 1e-10


def refusal(reason: str, cure: str = "Leave initial out.") -> ModelError:
    return ModelError(f'initial="stationary" {reason}. {cure}')


def require_recursion(spec: Spec) -> None:
    """Refuse a model whose equations do not carry their outputs on from one sample to the next."""
    if spec.is_free_form or not spec.is_lagged:
        raise refusal("needs a recursion along the index, which this model is not")
    if spec.doubt or not has_outputs(spec):
        raise refusal(f"needs the output of each equation, but {spec.doubt}")
    if not any(map(spec.depths.get, spec.outputs)):
        raise refusal("needs a recursion, but no equation reads an earlier output")
    if names := sorted(spec.recursive & spec.noise & spec.by_label.keys()):
        raise refusal(
            f"needs a law that is the same for every label, but {listed(names)} drives the "
            "recursion",
            "Add it to a latent series that has the lags, as in y = u[id] + s[t].",
        )
    for equation in spec.equations:
        if equation.shifts and equation.output and equation.output.offset < max(equation.shifts):
            raise refusal(
                f"needs a causal recursion, but {equation.text} reads ahead of its output",
                "Shift that variable's column.",
            )


def as_stationary(problem: Problem) -> Problem:
    """The problem with a stationary start, if some parameters would give it one."""
    spec, layout = problem.spec, problem.layout
    if scalars := sorted(spec.outputs - {*layout.series, *spec.by_label}):
        raise refusal(f"needs a series of {listed(scalars)}, and not one number")
    if 0 in layout.samples:
        raise DataError(f"record {layout.samples.index(0)} is empty, and so has no start.")
    if not replace(problem, tracked=spec.outputs).kernel.linear_in_data:
        raise refusal("needs equations that are linear in their outputs and noisy inputs")
    # Inputs have always had their first value. For outputs it only serves the search for starts.
    values = problem.values | {n: held_before(layout, problem.values[n]) for n in layout.series}
    problem = replace(problem, values=values, is_stationary=True)
    draws = np.random.default_rng(0).uniform(
        0.1, 0.4, (2, problem.members, len(problem.kernel.free))
    )
    poles, others = (steady_state(problem, theta).poles for theta in draws)
    is_fixed = np.abs(poles[..., None] - others[..., None, :]).prod(-1) < _SAME_POLE
    if (is_barred := is_fixed & (np.abs(poles) > 1 - UNIT_ROOT)).any():
        raise refusal(
            "needs a stable recursion, but whatever the free parameters are, this one has a pole "
            f"of size {np.abs(poles[is_barred]).max():.4g}",
            "Fit the differences of a series with a unit root, or leave initial out.",
        )
    return problem


def steady_state(problem: Problem, phi: np.ndarray) -> SteadyState:
    """The law of a problem's records, which does not depend on which of their rows count."""
    problem = given_groups(
        replace(problem, masked={}) if problem.masked else problem, problem.values
    )
    return SteadyState(problem, phi, problem.values)


class StationaryStart:
    """The prior at φ on the entries that precede each record and that its first rows read.

    ``entries`` has, oldest first, their variables and their places in each record, and
    ``positions`` their positions in the state of the ``law``.
    """

    def __init__(self, problem: Problem, phi: np.ndarray) -> None:
        self._problem = problem
        self.law = law = steady_state(problem, phi)
        outputs, depths = law.transition.outputs, problem.spec.depths
        state = [(name, lag) for lag in range(1, law.transition.depth + 1) for name in outputs]
        self.positions = [k for k, (name, lag) in enumerate(state) if lag <= depths[name]][::-1]
        self._lags = [state[k] for k in self.positions]
        self.entries = [(name, law.starts - lag) for name, lag in self._lags]

    @cached
    def problem(self) -> Problem:
        """An ordinary problem, in which the prior is a measurement of those entries.

        Where the recursion is not stable, they are exact. That leaves a cost to find starts by.
        """
        problem, law = self._problem, self.law
        values: Vector = {
            name: np.broadcast_to(problem.values[name], (len(law.level), problem.length)).copy()
            for name in dict(self._lags)
        }
        for name, places in self.entries:
            level = law.level[..., law.transition.outputs.index(name)]
            values[name][:, places] = np.where(law.is_stable, level, values[name][:, places])
        noise = problem.noise.with_start(self._pieces())
        return replace(problem, values=problem.values | values, noise=noise, is_stationary=False)

    def _pieces(self) -> list[Piece]:
        """A root that is triangular in time, as diagonals of one length, whose products merge."""
        root, length = (
            small.triangular_root(self.law.root[:, :, self.positions]),
            self._problem.length,
        )
        stop, diagonals = int(self.law.starts[-1]), dict[tuple[str, str, int], np.ndarray]()
        for j, (source, older) in enumerate(self._lags):
            for i, (name, lag) in enumerate(self._lags[j:], j):
                if (key := (name, source, older - lag)) not in diagonals:
                    diagonals[key] = np.zeros((len(root), min(stop, length - key[2])))
                diagonals[key][:, self.entries[j][1]] = root[:, :, i, j]
        return [
            Piece(name, Block(Kind.START, source), delay, 0, values.shape[1], values)
            for (name, source, delay), values in diagonals.items()
        ]


def settled(problem: Problem, phi: np.ndarray) -> Problem:
    """The problem, with any stationary start as it is at φ."""
    return StationaryStart(problem, phi).problem if problem.is_stationary else problem
