"""The part of the mean of J'λ that a robust loss adds, where θ multiplies uncertain values."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from xlsmodel.estimation.inner.draws import seeded_draws
from xlsmodel.estimation.inner.iteration import IteratedSolution
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.recursion import Recursion
from xlsmodel.estimation.inner.solution import InnerSolution, WarmStart
from xlsmodel.estimation.terms.base import Term, packed
from xlsmodel.estimation.terms.curvature import mean_residual
from xlsmodel.estimation.terms.levels import kept_shares
from xlsmodel.linalg.vectors import combine, dot

# So many rows are simulated, in a number of records within these limits.
_ROWS, _FEWEST, _MOST = 10_000, 2, 32


@dataclass(frozen=True)
class LossBias(Term):
    """−E[λ' Tk (x̂ − x̂₂ + Ty⁻¹ê₂)], less the share of that for squares which other terms remove.

    A subscript 2 marks the answer for squares, whose error is independent of the residuals. No
    formula gives the mean, so it is taken over normal residuals, drawn with a fixed seed.
    So is that of the equations for the levels, which ``kept_shares`` only approximates.
    """

    has_value = False
    is_weighted = False
    is_simulated = True

    def __call__(self, inner: InnerSolution) -> np.ndarray:
        given, noise = inner.linearisation, inner.problem.noise
        if not noise.losses:
            return packed(inner, 0.0, 0.0)
        records = int(np.clip(_ROWS // inner.problem.rows, _FEWEST, _MOST))
        members = np.tile(np.arange(len(given.phi)), records)
        rounded = replace(noise, losses={b: loss.rounded for b, loss in noise.losses.items()})
        problem = inner.problem.with_noise(rounded).take(members)
        entries = {key: v[members] if len(v) > 1 else v for key, v in given.entries.items()}
        linear = Linearisation(problem.without_losses, given.phi[members], entries)
        residual = linear.whitened(seeded_draws(inner.problem, records, len(given.phi)))
        linear.residual, linear.hessian = combine(combine({}, linear.residual, 0.0), residual), []

        plain = InnerSolution(linear)
        robust = IteratedSolution(problem, linear.phi, WarmStart({}, {}), linear=linear)
        coupled = problem.kernel.coupled
        moves = combine(robust.shifts(coupled), plain.shifts(coupled), -1)
        found = np.array(
            [dot(change(moves), robust.multipliers) + 0 * robust.cost for change in linear.mixed]
        )
        share = problem.structure.error_share
        if problem.noise.noisy & problem.layout.errors.keys() and not problem.spec.doubt:
            response = Recursion(linear).response(plain.shifts(problem.layout.errors))
            rest = combine(robust.multipliers, plain.multipliers, -share)
            found += [dot(change(response), rest) + 0 * robust.cost for change in linear.mixed]
        if given.hessian and not problem.kernel.cornered:
            # A loss also weakens the pull of the residual's mean, on a curve.
            means = {row: m[members] for row, m in mean_residual(InnerSolution(given)).items()}
            weak, full = (each.solve(means).multipliers for each in (robust.curved, plain.system))
            found += dot(linear.derivatives(entries).jacobian, combine(weak, full, -share))
        rows = packed(robust, 0.0, -found.T)
        if linear.phi.shape[1] > linear.count:
            # Levels are those of normal errors, but for the scale of a law such as Student's.
            # Beside another unknown level, such a scale would lose its share and fall to zero.
            laws = [b for b, loss in noise.losses.items() if loss.is_law and not noise.levels[1:]]
            is_normal = [not each.columns_in(laws).pieces for each in linear.level_jacobians]
            expected = kept_shares(given)[members] * np.transpose(plain.level_gradients())
            excess = np.transpose(robust.level_gradients()) - expected
            rows[:, 1 + linear.count :] = is_normal * excess / 2
        return rows.reshape(records, len(given.phi), -1).mean(0)
