"""A report as one set of fields, shown as text or as HTML."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Sequence
from html import escape
from typing import NamedTuple

from xlsmodel.results.reports.latex import tabular
from xlsmodel.symbolic.printing import Prose

_WIDTH = 88
# Notebooks would otherwise read whatever stands between two dollar signs as LaTeX.
_NO_MATH = "tex2jax_ignore mathjax_ignore"


class Report(NamedTuple):
    """``facts`` are (label, text) pairs, and ``table`` is rows of cells, the header first.

    ``symbols`` are those of its first column that name a quantity of the model.
    """

    verdict: str
    facts: Sequence[tuple[str, str]] = ()
    table: Sequence[Sequence[str]] = ()
    figures: Sequence[tuple[str, str]] = ()
    notes: Sequence[str] = ()
    symbols: Collection[str] = ()

    def text(self) -> str:
        indent = 2 + max((len(label) for label, _ in (*self.facts, *self.figures)), default=0)

        def labelled(pairs: Sequence[tuple[str, str]]) -> list[str]:
            return [_wrapped(label.ljust(indent), text) for label, text in pairs]

        blocks = (
            [self.verdict],
            labelled(self.facts),
            aligned(self.table, gap=3),
            labelled(self.figures),
            [_wrapped("* ", note) for note in self.notes],
        )
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)

    def html(self) -> str:
        def table(rows: Sequence[Sequence[str]], align: str, headed: bool = False) -> str:
            def cell(row: int, column: int, text: str) -> str:
                tag = "td" if column and (row or not headed) else "th"
                side = align if column else "left"
                return f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>'

            lines = (
                f"<tr>{''.join(cell(i, j, text) for j, text in enumerate(cells))}</tr>"
                for i, cells in enumerate(rows)
            )
            return f"<table>{''.join(lines)}</table>" * bool(rows)

        notes = "".join(f"<li>{escape(note)}</li>" for note in self.notes)
        return (
            f'<div class="{_NO_MATH}"><p><b>{escape(self.verdict)}</b></p>'
            f"{table(self.facts, 'left')}{table(self.table, 'right', headed=True)}"
            f"{table(self.figures, 'left')}{f'<ul>{notes}</ul>' * bool(notes)}</div>"
        )


class Summary(str):
    """The text of a report. A prompt shows it without quotes, and a notebook shows it as HTML."""

    report: Report

    def __new__(cls, report: Report) -> Summary:
        summary = super().__new__(cls, report.text())
        summary.report = report
        return summary

    def __reduce__(self) -> tuple[type[Summary], tuple[Report]]:
        return Summary, (self.report,)

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.report.html()

    def latex(self) -> str:
        """The table of estimates, rounded as here, as a LaTeX ``tabular`` that needs no package."""
        table = self.report.table or [("", "goodness of fit"), *self.report.figures]
        return Prose(tabular(table, self.report.symbols))


def aligned(table: Sequence[Sequence[str]], left: int = 1, gap: int = 2) -> list[str]:
    """A line for each row, with the first ``left`` columns flush left and the rest flush right."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]

    def line(cells: Sequence[str]) -> str:
        names = map(str.ljust, cells[:left], widths)
        numbers = map(str.rjust, cells[left:], widths[left:])
        return (" " * gap).join([*names, *numbers]).rstrip()

    return list(map(line, table))


def captioned(caption: str, table: Sequence[Sequence[str]]) -> str:
    """An HTML table, whose first row is its header."""
    rows = "".join(
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
        for number, cells in enumerate(table)
        for tag in ["td" if number else "th"]
    )
    return f'<table class="{_NO_MATH}"><caption>{escape(caption)}</caption>{rows}</table>'


def _wrapped(lead: str, text: str) -> str:
    return lead + f"\n{' ' * len(lead)}".join(
        textwrap.wrap(text, _WIDTH - len(lead), break_long_words=False, break_on_hyphens=False)
    )


def chance(pvalue: float) -> str:
    return f"p = {pvalue:.2g}" if pvalue >= 1e-4 else "p < 0.0001"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
