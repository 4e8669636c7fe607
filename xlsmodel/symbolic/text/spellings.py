"""Other ways to write the same thing: signs pasted from a page, and names copied from code."""

from __future__ import annotations

import re

_TYPESET = {
    "-": "\u2212\u2010\u2011\u2012\u2013\u2014\u2015\u02d7\ufe58\ufe63",  # minus, hyphens, dashes
    "*": "\u00d7\u00b7\u22c5\u2219\u2022\u2217\u2715\u2a2f\u2062",  # crosses, dots, unseen times
    "/": "\u00f7\u2215\u2044",
    "^": "\u02c6",
    "~": "\u223c\u02dc",
    "'": "\u2032\u2019\u02b9",  # primes, and what a word processor makes of an apostrophe
    "''": "\u2033\u02ba",
    "<=": "\u2264\u2a7d\u2266",
    ">=": "\u2265\u2a7e\u2267",
    "!=": "\u2260",
    "": "\u200b\u2060\u2061\ufeff\u200e\u200f",  # marks of no width
}
_FULL_WIDTH = 0xFEE0  # from an ASCII sign to the form that East Asian keyboards type
_PLAIN = {
    **{ord(sign): plain for plain, signs in _TYPESET.items() for sign in signs},
    **{ord(sign) + _FULL_WIDTH: sign for sign in "+-*/^~=<>()[],;"},
}
_RAISED_DIGITS = "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079"
_LOWERED = str.maketrans(_RAISED_DIGITS + "\u207a\u207b", "0123456789+-")
# A digit or a point after it would otherwise join the exponent.
_EXPONENT = re.compile(f"[\u207a\u207b]?[{_RAISED_DIGITS}]+(?![\\w.])")
_NAME = r"(?P<name>(?:[^\W\d]\w*|`[^`\n]+`)'*)(?P<entry>\[[\w, ]+\])?(?:\(t\))?"
_DIFF = re.compile(rf"\b(?:diff|Derivative)\(\s*{_NAME}(?P<rest>(?:\s*,\s*t)+(?:\s*,\s*\d)?)\s*\)")
_LATE_PRIMES = re.compile(r"(\w|`)(\[[\w, ]+\]|\(t\))('+)")

LIBRARIES = ("np", "numpy", "math", "cmath", "scipy.special", "special")
# What those libraries call the functions that have another name here.
_RENAMED = {
    "absolute": "abs",
    "fabs": "abs",
    "lgamma": "loggamma",
    "fsum": "sum",
    "arange": "range",
    "jv": "besselj",
    "yv": "bessely",
    "iv": "besseli",
    "kv": "besselk",
}


def plain_signs(text: str) -> str:
    """The text with each typeset sign as it is typed."""
    return _EXPONENT.sub(
        lambda raised: "**" + raised[0].translate(_LOWERED), text.translate(_PLAIN)
    )


def with_primes(text: str) -> str:
    """The text with ``diff(x, t, 2)`` as ``x''``, and ``x[0]'`` as ``x'[0]``."""

    def rewritten(call: re.Match[str]) -> str:
        last = call["rest"][-1]
        order = call["rest"].count("t") + (int(last) - 1 if last.isdigit() else 0)
        return call["name"] + "'" * order + (call["entry"] or "")

    count = 1
    while count:  # each turn takes away one level of nesting
        text, count = _DIFF.subn(rewritten, _LATE_PRIMES.sub(r"\1\3\2", text))
    return text


def library_member(spelling: str) -> str | None:
    """``exp`` for ``np.exp``; None for a name that is not taken from a library."""
    library, _, member = spelling.rpartition(".")
    return _RENAMED.get(member, member) if library in LIBRARIES else None
