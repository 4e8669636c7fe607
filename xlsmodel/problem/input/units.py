"""The pint unit in which a column, or a number that goes with it, is to be read."""

from __future__ import annotations

from typing import NamedTuple

from xlsmodel.errors import DataError
from xlsmodel.problem.input.foreign import is_quantity, unwrapped


class Unit(NamedTuple):
    """``name`` is text, so that a fit holds no registry and can be pickled.

    A sigma ``is_difference``: one of 0.5 °C is 0.5 K, and not 273.65.
    """

    name: str
    is_difference: bool = False

    def magnitude(self, value: object, what: str) -> object:
        """A quantity as plain numbers in this unit. Plain numbers are taken to be in it already."""
        quantity = unwrapped(value)
        if not is_quantity(quantity):
            return value
        make, target = type(quantity), self.name
        try:
            if self.is_difference:
                quantity = quantity - make(0.0, quantity.units)
                target = (make(1.0, target) - make(0.0, target)).units
            return quantity.m_as(target)
        except (TypeError, AttributeError):  # the bases of pint's errors
            wanted = f"in {self.name}" if self.name else "a plain number"
            raise DataError(
                f"{what} is in {quantity.units}, but what it goes with is {wanted}. Give both "
                "units of one kind, or give plain numbers."
            ) from None


class Units(NamedTuple):
    """The unit of each variable, and that in which each column of sigmas is read."""

    variables: dict[str, Unit]
    sigma_columns: dict[str, Unit]


def unit_of(value: object) -> Unit | None:
    quantity = unwrapped(value)
    return Unit(f"{quantity.units:D}") if is_quantity(quantity) else None
