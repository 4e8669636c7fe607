"""The law that a stable recursion settles into, and how it changes with the parameters."""

from __future__ import annotations

import numpy as np

from xlsmodel.caching import cached
from xlsmodel.linalg import small
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.linalg.vectors import Vector
from xlsmodel.problem.problem import Problem
from xlsmodel.problem.transition import MOST_PASSES, TOLERANCE, Transition, present_inverse

# A pole this near the unit circle is on it: a repeated one is found to only half the digits.
UNIT_ROOT = 1e-7
# Where rounding keeps Newton's method from its tolerance, a last step below this share will do.
_NEARLY_STEADY = 1e-6
# A step this small is on its way to a steady state of zero.
_UNDERFLOW = 1e-300
# So many doublings of time outlast the slowest stable pole. Fewer do, once this little is left.
_MOST_DOUBLINGS, _FORGOTTEN = 30, 1e-20
# A root may grow to so many columns before it is worth reducing.
_WIDEST = 32
# An entry of the state follows from the others if they leave less than this share of its sigma.
_DEPENDENT = 1e-10


class SteadyState:
    """Of each record, had its inputs and its errors' sizes always been those of its first row.

    Arrays lead with (members, records). The state is the outputs at each lag, newest first, and
    its ``companion`` takes it one sample on. A nonlinear recursion is linearised about ``level``.
    """

    def __init__(self, problem: Problem, phi: np.ndarray, entries: Vector) -> None:
        self._problem, self._entries = problem, entries
        self._variances = phi[:, len(problem.kernel.free) :]
        self.transition = transition = Transition(problem, phi)
        self.starts = problem.layout.starts(transition.outputs[0])
        self._count = count = len(transition.outputs)
        is_linear = transition.problem.kernel.linear_in_data
        self.level = np.full((len(phi), len(self.starts), count), 0.0 if is_linear else 1.0)
        for _ in range(MOST_PASSES):
            residual, jacobian = transition(entries, self.starts, self._recent())
            self._lasting_gain = present_inverse(jacobian.sum(3, keepdims=True))
            change = np.vecdot(self._lasting_gain, residual[:, :, None])
            self.level = self.level - change
            if is_linear or not (np.abs(change) > TOLERANCE * np.abs(self.level)).any():
                break
        is_close = np.abs(change) <= _NEARLY_STEADY * np.abs(self.level) + _UNDERFLOW
        self._is_steady = (np.isfinite(self.level) & (is_close | is_linear)).all(-1)
        self._gain = present_inverse(jacobian)
        size = count * transition.depth
        self.companion = np.tile(np.eye(size, k=-count), (*self.level.shape[:2], 1, 1))
        self.companion[:, :, :count] = -self._gain @ jacobian[..., 1:, :].reshape(
            *self.level.shape, size
        )

    def _recent(self) -> np.ndarray:
        return self.level[:, :, None].repeat(self.transition.depth + 1, 2)

    @cached
    def poles(self) -> np.ndarray:
        """NaN where the equations have no value."""
        has_value = np.isfinite(self.companion.sum((2, 3)))[..., None]
        return np.where(has_value, np.linalg.eigvals(small.tamed(self.companion)), np.nan)

    @cached
    def is_stable(self) -> np.ndarray:
        """Whether there is such a law. Where there is none, ``root`` has no meaning."""
        return self._is_steady & (np.abs(self.poles).max(-1) <= 1 - UNIT_ROOT)

    @cached
    def _powers(self) -> list[np.ndarray]:
        """The companion to the powers 1, 2, 4..., for as long as they matter."""
        powers = [np.where(self.is_stable[..., None, None], self.companion, 0.0)]
        radius = np.abs(self.poles)[self.is_stable].max(initial=0.0)
        # A moving average has no pole, but remembers as far back as the state is long.
        while len(powers) < _MOST_DOUBLINGS and (
            (lags := 2 ** len(powers) - powers[0].shape[-1]) < 0 or radius**lags > _FORGOTTEN
        ):
            powers.append(powers[-1] @ powers[-1])
        return powers

    def _at_first_rows(self, root: Stencil) -> np.ndarray:
        """The covariance that these columns of F give the equation errors of the first rows."""
        layout, count = self._problem.layout, self._count
        rows = {key: self.starts - layout.output_reads[n].first for key, n in layout.errors.items()}
        probes: Vector = {key: np.zeros((count, 1, layout.sizes[key])) for key in rows}
        for key, number in layout.errors.items():
            probes[key][number, :, rows[key]] = 1.0
        errors, found = root.rows_in(rows), np.zeros(self._gain.shape)
        for key, covariances in errors(errors.T(probes)).items():
            found[:, :, layout.errors[key]] = covariances[..., rows[key]].transpose(1, 2, 0)
        return found

    @cached
    def _shocks(self) -> np.ndarray:
        """A root of the covariance of what the errors add to the newest outputs."""
        covariance = self._at_first_rows(self._problem.noise.at(self._variances))
        return np.where(
            self.is_stable[..., None, None], self._gain @ small.covariance_root(covariance), 0.0
        )

    @cached
    def root(self) -> np.ndarray:
        """R, such that R R' solves Lyapunov's equation. Working on roots keeps twice the digits."""
        root: np.ndarray = np.zeros(self.companion.shape)
        root[:, :, : self._count, : self._count] = self._shocks
        for power in self._powers:
            if root.shape[-1] > max(_WIDEST, power.shape[-1]):
                root = small.triangular_root(root)
            root = np.concatenate([root, power @ root], -1)
        return small.triangular_root(root)

    def given_earlier(self, lag: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The outputs at one lag of the state, regressed on those at all longer lags.

        Returns the coefficients, the constants, and the covariance of what is left.
        """
        own, earlier = np.split(self.root[:, :, (lag - 1) * self._count :], [self._count], 2)
        sizes = small.norm(earlier)[:, :, None]
        sizes = np.where(sizes > 0, sizes, 1.0)
        weights = own @ np.linalg.pinv(earlier / sizes.mT, _DEPENDENT) / sizes
        levels, left = np.tile(self.level, self.transition.depth - lag), own - weights @ earlier
        return weights, self.level - np.vecdot(weights, levels[:, :, None]), left @ left.mT

    def gradient(self, force: np.ndarray, stiffness: np.ndarray) -> np.ndarray:
        """f'dμ + ½ tr(M dΣ) for each entry of φ, where the state has mean μ and covariance Σ.

        f is the ``force``, and M the ``stiffness``. The records are added up.
        """
        count, gain, root = self._count, self._gain, self.root
        for power in self._powers:  # the adjoint of Lyapunov's equation
            stiffness = stiffness + power.mT @ stiffness @ power
        # A root of the covariance of all that one row reads: its new outputs, and the state.
        newest = np.concatenate([self._powers[0][:, :, :count] @ root, self._shocks], -1)
        read = np.concatenate([newest, np.pad(root, [(0, 0)] * 3 + [(0, count)])], -2)
        in_jacobian = -gain.mT @ stiffness[:, :, :count] @ read[:, :, :-count] @ read.mT
        in_level = force.reshape(*force.shape[:2], -1, count).sum(2)
        in_residual = -np.vecdot(self._lasting_gain.mT, in_level[:, :, None])
        residuals, jacobians = self.transition.in_parameters(
            self._entries, self.starts, self._recent()
        )
        in_theta = np.einsum("kmre,mre->mk", residuals, in_residual) + np.einsum(
            "kmrelo,mrelo->mk", jacobians, in_jacobian.reshape(jacobians.shape[1:])
        )
        noise, in_errors = (
            self._problem.noise,
            small.congruent(stiffness[..., :count, :count], gain),
        )
        in_levels = []
        for level in range(self._variances.shape[1]):
            blocks = {block for block, j in noise.level_of.items() if j == level}
            unit = self._at_first_rows(noise.unit_root.columns_in(blocks))
            in_levels.append((in_errors * unit).sum((1, 2, 3)) / 2)
        return np.column_stack([in_theta, *in_levels])
