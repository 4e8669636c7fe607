"""Messages that point at a term inside the user's own text."""

from __future__ import annotations

import unicodedata

from xlsmodel.errors import ModelError

Span = tuple[int, int]

_CONTEXT = 40


def underline(text: str, span: Span) -> str:
    """Two indented lines: the text, cut short where it is long, and carets under the span."""
    before, term, after = text[: span[0]], text[slice(*span)], text[span[1] :]
    if len(text) > 3 * _CONTEXT:
        before = "..." + before[-_CONTEXT:] if len(before) > _CONTEXT else before
        term = f"{term[:_CONTEXT]} ... {term[-_CONTEXT:]}" if len(term) > 3 * _CONTEXT else term
        after = after[:_CONTEXT] + "..." if len(after) > _CONTEXT else after
    return f"    {before}{term}{after}\n    {' ' * _width(before)}{'^' * max(_width(term), 1)}"


def marked_error(
    cause: str,
    text: str,
    span: Span | None = None,
    advice: str = "",
    equation: int | None = None,
    kind: type[ModelError] = ModelError,
) -> ModelError:
    """An error that gives the cause, marks the span of the text (or all of it), and advises."""
    span = span or (0, len(text))
    message = "\n".join(filter(None, [cause, underline(text, span), advice]))
    return kind(message, equation, text[slice(*span)])


def _width(text: str) -> int:
    """The columns that the text takes up in a terminal."""
    visible = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in visible)
