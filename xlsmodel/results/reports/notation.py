"""How numbers are written: rounded to their error, and by a format specification."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlsmodel.errors import ModelError

# An error at the level of rounding must not ask for more digits than a float has.
_FINEST = 1e-13
# Smaller numbers, and those whose last digit stands for more, get an exponent.
_LEAST_PLAIN, _COARSEST_PLAIN = 1e-4, 3
_SPECIFICATION = re.compile(
    r"(?P<align>.?[<>^])?(?P<sign>[-+ ]?)(?P<width>[1-9]\d{0,2})?(?P<grouping>[,_]?)"
    r"(?:\.(?P<digits>\d{1,2}))?(?P<kind>[eEfFgG%u]?)(?P<style>S?[LP]?)"
)
_EXPONENT = re.compile(r"(?<=[\d)])[eE]([-+]\d+)")
_SUPERSCRIPTS = str.maketrans(
    "-0123456789", "\u207b\u2070\xb9\xb2\xb3\u2074\u2075\u2076\u2077\u2078\u2079"
)


def rounded(value: complex, error: float) -> str:
    """A number to the second significant digit of its error, or to 6 digits if it has none."""
    return rounded_alike([value], error)[0]


def rounded_alike(values: Sequence[complex], error: float) -> list[str]:
    """The same for an estimate and the numbers that go with it, all in the estimate's notation."""
    size = max(abs(values[0]), error)
    if not (error > 0 and size < math.inf):
        return [f"{value:z.6g}" for value in values]
    last = _exponent(max(error, _FINEST * size)) - 1
    is_plain = _is_plain(size, last) and error >= _FINEST * size

    def written(value: complex) -> str:
        if isinstance(value, complex):
            imaginary = written(value.imag)
            return f"{written(value.real)}{'+' * (imaginary[0] != '-')}{imaginary}j"
        if value == error and not is_plain:
            return f"{value:.1e}"
        value = round(value, -last)
        if is_plain or not math.isfinite(value):
            return f"{value:z.{max(-last, 0)}f}"
        return f"{value:z.{max(_exponent(value, 15) - last, 0) if value else 0}e}"

    return list(map(written, values))


def _is_plain(size: float, last: int) -> bool:
    return size >= _LEAST_PLAIN and last <= _COARSEST_PLAIN


def _exponent(number: float, digits: int = 2) -> int:
    """The power of ten of a number that has been rounded to so many digits."""
    return int(f"{number:.{digits - 1}e}".split("e")[1])


def formatted(value: Any, error: Any, specification: str) -> str:
    """Estimates with their errors. See ``Estimate.__format__``."""
    if isinstance(error, list | np.ndarray):
        pairs = zip(value, error, strict=True)
        return f"[{', '.join(formatted(*pair, specification) for pair in pairs)}]"
    parts = _SPECIFICATION.fullmatch(specification)
    follows_error = parts and (parts["kind"] == "u" or not (parts["kind"] or parts["digits"]))
    if not parts or (int(parts["digits"] or 2) == 0 if follows_error else "S" in parts["style"]):
        raise ModelError(
            f"{specification!r} is no format for an estimate. Give that of a float, such as '.3f', "
            "or the digits of the error, such as '.2u'. After it, L gives LaTeX and P Unicode; "
            "'.2uS' gives 1.234(56)."
        )
    number, spread = np.asarray(value).item(), np.asarray(error).item()
    if follows_error:
        text = _to_its_error(number, spread, parts)
    else:
        form = parts["grouping"] + f".{parts['digits']}" * bool(parts["digits"]) + parts["kind"]
        text = f"{_signed(number, parts['sign'], form)} +/- {spread:{form}}"
    if "L" in parts["style"]:
        text = as_math(text)
    elif "P" in parts["style"]:
        text = _EXPONENT.sub(
            lambda m: "\N{MULTIPLICATION SIGN}10" + str(int(m[1])).translate(_SUPERSCRIPTS), text
        )
        text = text.replace("+/-", "\N{PLUS-MINUS SIGN}")
    return format(text, (parts["align"] or ">") + (parts["width"] or ""))


def _signed(value: complex, sign: str, form: str) -> str:
    if isinstance(value, complex):
        return f"({value.real:{sign}z{form}}{value.imag:+z{form}}j)"
    return f"{value:{sign}z{form}}"


def _to_its_error(value: complex, error: float, parts: re.Match[str]) -> str:
    """Both to the same last digit, with any exponent taken out."""
    size, digits = max(abs(value), error), int(parts["digits"] or 2)
    if not (error > 0 and size < math.inf):
        return f"{_signed(value, parts['sign'], '.6g')} +/- {error:.2g}"
    last = _exponent(max(error, _FINEST * size), digits) - digits + 1
    power = 0 if _is_plain(size, last) else _exponent(size, 15)

    def scaled(number: float) -> float:
        return round(number, -last) / 10.0**power

    form = f"{parts['grouping']}.{max(power - last, 0)}f"
    is_complex = isinstance(value, complex)
    shown = complex(scaled(value.real), scaled(value.imag)) if is_complex else scaled(value.real)
    number, spread = _signed(shown, parts["sign"], form), f"{scaled(error):{form}}"
    exponent = f"e{power:+03d}" * bool(power)
    if "S" in parts["style"]:
        return f"{number}({spread.lstrip('0.') or 0}){exponent}"
    return f"({number} +/- {spread}){exponent}" if power else f"{number} +/- {spread}"


def as_math(numbers: str) -> str:
    """Numbers that this module wrote, as the inside of a LaTeX formula."""
    text = _EXPONENT.sub(lambda match: rf" \times 10^{{{int(match[1])}}}", numbers)
    spellings = {"+/-": r"\pm", "%": r"\%", ",": "{,}", "_": r"\,", "inf": r"\infty"}
    for plain, spelt in (spellings | {"nan": r"\mathrm{NaN}"}).items():
        text = text.replace(plain, spelt)
    return text
