"""An attribute that is worked out on first use."""

from __future__ import annotations

from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    cached = cached_property
else:

    class cached(cached_property):
        """Without the lock that ``cached_property`` takes before Python 3.12.

        That lock is shared by all instances, so threads would fit one at a time, and taking it is
        a tenth of the cost of a small fit.
        """

        def __get__(self, instance: object, owner: type | None = None) -> object:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value


def without_cached(record: Any) -> dict[str, object]:
    """The state of a dataclass for a pickle, which cannot hold generated functions."""
    return {field.name: getattr(record, field.name) for field in fields(record)}
