"""The subproblem in θ and the standardised errors u, with the equations linearised in both."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsmr

from xlsmodel.blocks import Block, Key, Kind, is_kind
from xlsmodel.errors import XLSError
from xlsmodel.estimation.inner.eliminate import eliminate
from xlsmodel.estimation.inner.linearisation import Linearisation
from xlsmodel.estimation.inner.solution import InnerSolution
from xlsmodel.estimation.objective import LocalModel, Objective
from xlsmodel.estimation.solvers.convex.rescaling import Axis, Rescaling, solved
from xlsmodel.estimation.solvers.convex.route import Iterate, Proposal, Route
from xlsmodel.estimation.solvers.convex.subproblem import Subproblem
from xlsmodel.linalg import small
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector, combine

# A weight that the solver resolves, and that any constraint or penalty of its own outweighs.
_PUSH = 1e-7
# A gap that goes less than this share of the way that it is pushed is held by something.
_FIRM = 3e-3
# A column this much longer than the rest is, squared, free of cost in double precision.
_FREE = 1e8
# A direction in which the scaled Jacobian is this weak is rounding error, and is not stretched.
_UNSEEN = 1e-12
# The least size of the residuals, as a share of the data's, on which the gaps are pushed.
_PUSH_FLOOR = 1e-2
# Sizes are passed between rows and columns so many times. Any that are left get the median.
_BALANCINGS = 4


class _Residuals(NamedTuple):
    """``left`` is what remains of the equations; ``gradient`` is half that of the terms."""

    linearisation: Linearisation
    left: np.ndarray
    gradient: np.ndarray


class Linearised(NamedTuple):
    """A subproblem, and the way from its unknowns ``d`` and ``v`` back to z.

    θ moves by ``basis`` d and u by ``columns`` v, and the equations are divided by ``rows``.
    """

    subproblem: Subproblem
    d: cp.Variable | None
    v: cp.Expression
    equations: cp.Constraint
    basis: np.ndarray
    columns: np.ndarray
    rows: np.ndarray
    units: np.ndarray

    def target(self, here: Iterate[_Residuals]) -> np.ndarray:
        theta = np.zeros(len(self.basis)) if self.d is None else self.basis @ solved(self.d)
        return here.z + np.concatenate([theta, self.columns * solved(self.v)])


class Joint(Route[_Residuals]):
    """u holds only those entries of the noise's blocks that move something."""

    def __init__(self, objective: Objective, solver: str) -> None:
        super().__init__(objective, solver)
        self.problem = problem = objective.problem
        noise = problem.noise
        self._blocks = (*noise.blocks, *noise.free)
        self._starts, width = noise.root.starts(self._blocks)
        self._used = np.arange(width)
        self._used = np.flatnonzero(self._reach(noise.uncertain))
        self._owner = np.searchsorted([*self._starts.values()], self._used, side="right") - 1
        self.costed = self._owner < len(noise.blocks)
        self._unmasked = ~self._stacked(problem.masked).astype(bool)
        self.roots: dict[Key, sparse.csr_array] = {
            name: self.matrix(noise.unit_root, [name]) for name in self.terms.signals
        }
        self._scatter = self._data_scatter()

    def matrix(self, stencil: Stencil, rows: Iterable[Key]) -> sparse.csr_array:
        """Some blocks of rows, over the entries of u."""
        starts, height = stencil.starts(rows)
        i, j, values = stencil.rows_in(starts).triplets(starts, self._starts, 1)
        width = stencil.starts(self._blocks)[1]
        matrix = sparse.csr_array((values[0], (i, j)), shape=(height, width))[:, self._used]
        matrix.eliminate_zeros()
        return matrix

    def _reach(self, keys: Iterable[Key]) -> np.ndarray:
        """Which entries of u move these variables, or errors of equations."""
        return abs(self.matrix(self.problem.noise.unit_root, keys)).sum(0) > 0

    def _stacked(self, vector: Vector, blocks: Iterable[Key] | None = None) -> np.ndarray:
        sizes, blocks = self.problem.sizes, self.problem.equations if blocks is None else blocks
        return np.hstack([vector.get(b, 0.0) + np.zeros((1, sizes[b])) for b in blocks])[0]

    def _data_scatter(self) -> float:
        """The scatter of the measurements, or of the equations at them, in standard deviations."""
        linearisation = Linearisation(self.problem, np.zeros((1, self.size)))
        scatters = [0.0]
        for row, variances in linearisation.row_variances().items():
            scatter = linearisation.residual[row].std() / np.sqrt(variances.mean())
            scatters.append(np.nan_to_num(scatter, posinf=0))
        for name, root in self.roots.items():
            sigma = np.sqrt(root**2 @ (1.0 * self.costed))
            if (noisy := sigma > 0).any():
                scatters.append(self.problem.values[name][0, noisy].std() / sigma[noisy].mean())
        return max(scatters)

    def standardised(self, here: Iterate[_Residuals]) -> Vector:
        return self._split(here.z[self.size :])

    def determined(self, here: Iterate[_Residuals], is_needed: bool) -> Vector:
        """The gaps that stay where they are at a solution, when all are given a slight push."""
        is_firm = np.zeros(len(self.costed))
        if is_needed and self.objective.constraints.signals and not self.costed.all():
            linear = self.linearised(here, _PUSH_FLOOR, moving="x")
            subproblem, gaps = linear.subproblem, linear.v[~self.costed]
            draw = np.random.default_rng(0)
            push = draw.uniform(1, 2, gaps.size) * draw.choice([-1, 1], gaps.size)
            subproblem.problem += cp.Problem(cp.Minimize(_PUSH * cp.sum_squares(gaps - push)))
            with suppress(XLSError):
                subproblem.solve(self.solver)
                is_firm[~self.costed] = np.abs(solved(gaps)) < _FIRM
        marks = self._split(is_firm)
        return {name: marks[Block(Kind.GAP, name)] > 0 for name in self.problem.noise.gaps}

    def _split(self, u: np.ndarray) -> Vector:
        whole = np.zeros((1, self.problem.noise.root.starts(self._blocks)[1]))
        whole[0, self._used] = u
        return {b: whole[:, at : at + self.problem.sizes[b]] for b, at in self._starts.items()}

    def added_errors(self, here: Iterate[_Residuals]) -> np.ndarray:
        """For each row, the error that relaxing an exact equation has let in."""
        u = {
            block: part
            for block, part in self.standardised(here).items()
            if is_kind(block, Kind.RELAXATION)
        }
        errors = self.problem.noise.unit_root(u)
        rows: Vector = {
            row: errors[key] for key, row in self.problem.layout.errors.items() if key in errors
        }
        return self._stacked(rows)[self._unmasked]

    def with_true_values(self, here: Iterate[_Residuals], given: Vector) -> Iterate[_Residuals]:
        """The iterate at the least errors that give these true values, where they are not NaN."""
        u = here.z[self.size :]
        for name, values in given.items():
            root = self.roots[name]
            # A missing entry takes its whole shift, as that costs nothing.
            columns = np.where(self.costed, 1.0, _FREE * (abs(root * self.costed).max() or 1.0))
            sizes = np.sqrt(root**2 @ columns**2)
            sizes[sizes == 0] = np.inf
            miss = np.nan_to_num(values[0] - self.problem.values[name][0] - root @ u) / sizes
            u = u + columns * lsmr(root * columns / sizes[:, None], miss, atol=0, btol=1e-14)[0]
        return self.at(np.concatenate([here.z[: self.size], u]))

    def joined(self, phi: np.ndarray, u: Vector) -> np.ndarray:
        return np.concatenate([phi, np.nan_to_num(self._stacked(u, self._blocks)[self._used])])

    def start(self, phi: np.ndarray) -> Iterate[_Residuals]:
        inner = eliminate(self.objective.smoothed.problem, phi[None])
        return self.at(self.joined(phi, inner.standardised(self._blocks)))

    def at(self, z: np.ndarray) -> Iterate[_Residuals]:
        problem, noise = self.problem, self.problem.noise
        phi, u = self.objective.region.nearest(z[None, : self.size]), self._split(z[self.size :])
        shifts = noise.unit_root(u)
        entries = combine(problem.values, {name: shifts[name] for name in self.roots})
        linearisation = Linearisation(problem, phi, entries)
        errors = linearisation.data_jacobian.columns_in(problem.layout.errors)(shifts)
        left = self._stacked(combine(linearisation.residual, errors))[self._unmasked]
        cost = sum(noise.cost_of(block)(u[block]).sum() for block in noise.blocks)
        cost += self.objective.evidence_sums(phi).cost[0]
        added = self.objective.added(InnerSolution(linearisation))[0]
        value, gradient = cost + added[0], added[1:]
        values = self.placed(phi[0]) | {x.id: entries[n][0] for n, x in self.terms.signals.items()}
        z, value = (
            np.concatenate([phi[0], z[self.size :]]),
            value + 0 * (left.sum() + gradient.sum()),
        )
        return Iterate(
            z, values, cost, value, self.penalty(values), _Residuals(linearisation, left, gradient)
        )

    def local(self, here: Iterate[_Residuals]) -> LocalModel:
        return self.objective.smoothed(here.z[None, : self.size])

    def linearised(
        self,
        here: Iterate[_Residuals],
        floor: float,
        damping: float = 0.0,
        moving: Literal["theta", "x", "both"] = "both",
        offset: np.ndarray | float = 0.0,
    ) -> Linearised:
        """The subproblem at an iterate, or a half-step. ``offset`` is added to the equations."""
        problem, (linearisation, left, gradient) = self.problem, here.state
        theta, u = np.split(here.z, [self.size])
        whitened = self.matrix(linearisation.whitened, problem.equations)[self._unmasked]
        stacks = linearisation.derivatives(linearisation.entries).jacobian
        jacobian = np.vstack([stacks[row][:, 0].T for row in problem.equations])[self._unmasked]
        rows, columns = _balanced(whitened, self.costed)
        signal = np.linalg.norm(jacobian * theta / rows[:, None]) / np.sqrt(len(rows))
        unit = np.sqrt(np.mean(u[self.costed] ** 2))
        unit = max(unit, floor * max(self._scatter, signal)) or 1.0
        rows, columns = rows * unit, columns * unit
        (misses,), (reaches,) = self.objective.evidence_residuals(theta[None])
        basis, units = _whitening(np.vstack([jacobian / rows[:, None], reaches / unit]))

        moves, inherent = np.ones(len(u), bool), {}
        held = self._reach(self.roots)
        # A measurement error that is correlated with an equation's is held by a constraint.
        is_tied = moving == "theta" and (held & self._reach(problem.layout.errors)).any()
        if moving == "theta" and not is_tied:
            moves = ~held
        d = cp.Variable(self.size) if self.size and moving != "x" else None
        now = np.where(self.costed, u / unit, 0.0)  # a free entry is measured from where it is
        errors, cost, weight = self._losses(now, moves, unit)
        v = errors - now
        if is_tied:
            tied = sparse.vstack(list(self.roots.values())) * columns
            inherent["the true values"] = _by_rows(tied, _largest(tied, 1)) @ v == 0

        axes = {self.terms.phi.id: Axis(theta, basis, d)} if self.size else {}
        for name, x in self.terms.signals.items():
            step = None if moving == "theta" else v
            axes[x.id] = Axis(here.values[x.id], sparse.csr_array(self.roots[name] * columns), step)
        change = _by_rows(whitened * columns, rows) @ v + (left + offset) / rows
        if d is not None:
            change += jacobian / rows[:, None] @ basis @ d
            cost += 2 * weight * (gradient @ basis) @ d
            inherent |= self.inherent(theta, basis, d)
        if len(misses):
            moved = misses if d is None else misses + reaches @ basis @ d
            cost += weight * unit**2 * cp.sum_squares(moved / unit)
        if damping and d is not None:
            cost += damping * len(rows) * cp.sum_squares(d)
        if damping and not problem.kernel.linear_in_data:
            cost += damping * cp.sum_squares(v)
        is_exact = problem.kernel.is_pseudo_linear and not problem.kernel.coupled
        inherent["the equations" + " near the start" * (not is_exact)] = equations = change == 0
        subproblem = Subproblem(self.terms, Rescaling(axes), cost, weight, inherent)
        return Linearised(subproblem, d, v, equations, basis, columns, rows, units)

    def _losses(
        self, u: np.ndarray, moves: np.ndarray, unit: float
    ) -> tuple[cp.Expression, cp.Expression, float]:
        """The errors in this unit, their weighted cost, and the weight that makes each near one."""
        noise, parts, costs, typical = self.problem.noise, [], [], []
        for position, block in enumerate(self._blocks):
            if not (entries := self._owner == position).any():
                continue
            is_free, size = block in noise.free, int(entries.sum())
            parts.append(cp.Variable(size) if moves[entries].any() else cp.Constant(u[entries]))
            if not is_free:
                costs.append(noise.cost_of(block).convex(cp, parts[-1], unit))
                typical.append(noise.cost_of(block)(np.array(unit)))
        weight = 1 / float(max(typical))
        return cp.hstack(parts), weight * sum(costs, cp.Constant(0.0)), weight

    def propose(
        self, here: Iterate[_Residuals], damping: float, floor: float
    ) -> Proposal[_Residuals]:
        linear = self.linearised(here, floor, damping)
        subproblem, rows, count = linear.subproblem, linear.rows, self.size
        subproblem.solve(self.solver)
        target, multipliers = linear.target(here), linear.equations.dual_value
        inverse = np.linalg.inv(linear.basis)

        def measure(change: np.ndarray) -> np.ndarray:
            moved = (change[count:] / linear.columns)[self.costed] / np.sqrt(len(rows))
            return np.concatenate([inverse @ change[:count], moved])

        def merit(there: Iterate[_Residuals], left: np.ndarray, gradient: np.ndarray) -> float:
            """The augmented Lagrangian, with the criterion's terms taken along a chord."""
            terms = (here.state.gradient + gradient) @ (there.z - here.z)[:count]
            total = subproblem.weight * (there.cost + there.penalty + terms)
            return (total + (multipliers + left / rows) @ (left / rows)) / len(rows)

        def gain(there: Iterate[_Residuals]) -> float:
            return before - merit(there, there.state.left, there.state.gradient)

        before = merit(here, here.state.left, here.state.gradient)
        promised = before - float(solved(subproblem.problem.objective.expr)) / len(rows)
        return Proposal(target, measure, gain, promised, linear.units, subproblem)


def _largest(matrix: sparse.csr_array, axis: int) -> np.ndarray:
    return abs(sparse.csr_array(matrix)).max(axis).toarray().ravel()


def _by_rows(matrix: sparse.csr_array, sizes: np.ndarray) -> cp.Constant:
    return cp.Constant(sparse.csr_array(matrix / np.where(sizes > 0, sizes, 1.0)[:, None]))


def _balanced(whitened: sparse.csr_array, costed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sizes for the rows and columns. They follow from the errors, which have a natural one."""
    rows, columns = np.sqrt(whitened**2 @ (1.0 * costed)), 1.0 * costed
    for _ in range(_BALANCINGS):
        if rows.all() and columns.all():
            break
        reach = _largest(whitened * np.where(rows > 0, 1 / rows, 0.0)[:, None], 0)
        columns = np.where((columns == 0) & (reach > 0), 1 / reach, columns)
        rows = np.where(rows > 0, rows, _largest(whitened * columns, 1))
    rows[rows == 0] = np.median(rows[rows > 0]) if rows.any() else 1.0
    reached = columns[~costed & (columns > 0)]
    columns[columns == 0] = np.median(reached) if len(reached) else 1.0
    return rows, columns


def _whitening(jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A basis that makes the columns orthogonal with entries near one, and one that only scales."""
    lengths = small.norm(jacobian, 0) / np.sqrt(len(jacobian))
    units = 1 / np.where(lengths > 0, lengths, 1.0)
    scaled = np.nan_to_num(jacobian * units) / np.sqrt(len(jacobian))
    _, strengths, turn = np.linalg.svd(np.pad(scaled, [(0, len(units)), (0, 0)]), False)
    return units[:, None] * turn.T / np.where(strengths > _UNSEEN, strengths, 1.0), units
