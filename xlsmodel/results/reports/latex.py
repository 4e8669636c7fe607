"""A table of a report as LaTeX, in which the user's text stays text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection, Sequence

from xlsmodel.results.reports.notation import as_math

_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "#$%&_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # which the end of the row before would swallow
    | {
        "\\": r"\textbackslash{}",
        "^": r"\textasciicircum{}",
        "~": r"\textasciitilde{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)
# The Greek letters that LaTeX has a command for, by their signs and by their names.
_COMMANDS = {
    sign: unicodedata.name(sign).split()[-1].lower().replace("lamda", "lambda")
    for sign in map(chr, range(0x3B1, 0x3CA))
    if not unicodedata.name(sign).endswith(("OMICRON", "FINAL SIGMA"))
}
_CAPITALS = "gamma delta theta lambda xi pi sigma upsilon phi psi omega"
_COMMANDS |= {s.upper(): name.title() for s, name in _COMMANDS.items() if name in _CAPITALS.split()}
_LETTERS = {key: f"\\{name}" for sign, name in _COMMANDS.items() for key in (sign, name)}
_SYMBOL = re.compile(
    r"(?P<stem>[A-Za-z]+|[\u0391-\u03c9])(?:_?(?P<number>[0-9]+)|_(?P<word>[A-Za-z0-9]+))?"
    r"(?:\[(?P<index>-?[0-9]+(?:, -?[0-9]+)*)\]|(?P<label>\[.*\]))?",
    re.DOTALL,
)
_REAL = r"(?:[0-9]+\.?[0-9]*(?:e[-+][0-9]+)?|inf|nan)"
_NUMBER = re.compile(rf"-?{_REAL}(?:[-+]{_REAL}j)?")


def tabular(table: Sequence[Sequence[str]], symbols: Collection[str] = ()) -> str:
    """The first row is the header, and the first column has names, of which some are symbols."""
    lines = [
        " & ".join([_symbol(name) if name in symbols else escaped(name), *map(_cell, cells)])
        + r" \\"
        for name, *cells in table
    ]
    columns = "l" + "r" * (len(table[0]) - 1)
    rules = [r"\hline", lines[0], r"\hline", *lines[1:], r"\hline"]
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", *rules, r"\end{tabular}"])


def escaped(text: str) -> str:
    return " ".join(text.split()).translate(_ESCAPES)


def _cell(text: str) -> str:
    numbers = text.split(" to ")
    if all(map(_NUMBER.fullmatch, numbers)):
        return " to ".join(f"${as_math(number)}$" for number in numbers)
    return escaped(text)


def _symbol(name: str) -> str:
    """``tau``, ``R0`` and ``a[1]`` as in a formula, with a group's label as text after it."""
    parts = _SYMBOL.fullmatch(name)
    if not parts or not (parts["stem"].isascii() or parts["stem"] in _LETTERS):
        return escaped(name)
    stem = parts["stem"]
    stem = _LETTERS.get(stem, stem if len(stem) == 1 else rf"\mathit{{{stem}}}")
    word = parts["word"] and rf"\mathrm{{{parts['word']}}}"
    below = ", ".join(filter(None, [parts["number"], word, parts["index"]]))
    label = f" {escaped(parts['label'])}" if parts["label"] else ""
    return f"${stem}{f'_{{{below}}}' * bool(below)}${label}"
