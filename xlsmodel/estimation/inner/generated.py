"""The entries that the equations generate, and Ty, the block of T for those entries."""

from __future__ import annotations

from xlsmodel.linalg.pieces import between
from xlsmodel.linalg.stencil import Stencil
from xlsmodel.problem.problem import Problem


class Generated:
    """The outputs as unknowns, one for each row, so that equation j stands for its output.

    ``placement`` takes them to their entries in the variables. A masked row generates nothing.
    """

    def __init__(self, problem: Problem) -> None:
        sizes, masked, pieces = problem.sizes, problem.masked, []
        for number, (name, entries) in problem.layout.output_reads.items():
            size, live = sizes[number], 1.0 * ~masked[number] if number in masked else 1
            pieces.append(between(name, number, entries, slice(0, size), size, live))
        self.placement = Stencil(pieces, sizes)
        self._masked = Stencil.diagonal({n: 1.0 * mask for n, mask in masked.items()}, sizes)

    def jacobian(self, data_jacobian: Stencil) -> Stencil:
        """Ty from T. It is square, with a one on the diagonal of each masked row."""
        return data_jacobian @ self.placement + self._masked
