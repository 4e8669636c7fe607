"""From text to syntax trees that know their place in the text. Nothing is evaluated."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.text.marking import Span, marked_error
from xlsmodel.symbolic.text.spellings import plain_signs, with_primes

MAX_LENGTH = 2_000_000
MAX_NESTING = 40
MAX_RUN = 2_000  # operators in a row: Python's parser recurses once for each

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9][0-9_]*)(?:[eE][-+]?[0-9]+)?[jJ]?)
      | (?P<name>[^\W\d][\w\u0300-\u036f]*(?:\.(?!T\b)[^\W\d][\w\u0300-\u036f]*)*'*)
      | (?P<quoted>`[^`\[\]<;\#\n]+`'*)
      | (?P<sign>\*\*|//|\.T\b|[<>=!:]=|[-+*/@%^~=<>&|,()\[\]])
      | (?P<other>\S)""",
    re.VERBOSE,
)
_BACKTICKED = re.compile(r"(`[^`\n]*`)")
_BREAK = re.compile(r"`[^`\n]*`|[()\[\];\n]")
_IN_PYTHON = {"^": "**", "=": "==", ":=": "==", "~": "=="}
# These are keywords only beside the word that needs them, and otherwise the user's own names.
_LOGIC = ("and", "or", "not")
_KEYWORDS = {"for": ("for", "in", "if"), "where": _LOGIC, "Piecewise": _LOGIC}


def statements(text: str) -> Iterator[str]:
    """Each statement on one line. It ends at ``;``, or at a line's end if it is complete there."""
    text = re.sub(r"#.*", "", "\n".join(text.splitlines())).replace("\\\n", " ")
    text = with_primes(_outside_backticks(plain_signs, text))
    text = _outside_backticks(partial(re.sub, r"([-+*/@^~=<>&|:])\s+", r"\1 "), text)
    single_spaced = partial(_outside_backticks, partial(re.sub, r"\s+", " "))
    start = depth = 0
    for match in _BREAK.finditer(text + ";"):
        depth += (match[0] in "([") - (match[0] in ")]")
        if match[0] == ";" or (match[0] == "\n" and depth <= 0):
            if statement := text[start : match.start()].strip():
                yield single_spaced(statement)
            start, depth = match.end(), 0
    if statement := text[start:].strip():
        yield single_spaced(statement)


def _outside_backticks(change: Callable[[str], str], text: str) -> str:
    """Change all but the quoted names, which must go on matching their columns."""
    parts = _BACKTICKED.split(text)
    parts[::2] = map(change, parts[::2])
    return "".join(parts)


def has_derivative(text: str) -> bool:
    return "'" in text and any(
        t.lastgroup != "other" and t[0][-1] == "'" for t in _TOKEN.finditer(text)
    )


def quoted(name: str) -> str:
    """The name as it must be written in text."""
    return name if name.isidentifier() and name not in ("pi", "for") else f"`{name}`"


def _keywords(tokens: list[re.Match[str]]) -> set[str]:
    pairs = ((token[0].rpartition(".")[2], after[0]) for token, after in pairwise(tokens))
    needing = (word for word, after in pairs if word == "for" or after == "(")
    return {keyword for word in needing for keyword in _KEYWORDS.get(word, ())}


class Source:
    """One statement, parsed by Python with its names masked.

    Masking lets ``lambda`` be a name, and keeps Python from normalising ``µ`` to ``μ``, after which
    it would no longer match its column. ``subject`` is what messages call the statement.
    """

    def __init__(self, text: str, subject: str, equation: int | None = None) -> None:
        self.text, self.subject, self.equation = text, subject, equation
        tokens = list(_TOKEN.finditer(text))
        self._check(tokens)
        keywords = _keywords(tokens)
        self.is_definition = ":=" in text and any(token[0] == ":=" for token in tokens)
        self._starts: dict[int, re.Match[str]] = {}
        self._ends: dict[int | None, re.Match[str]] = {}
        words, column = list[str](), 0
        for token in tokens:
            masked = token.lastgroup in ("name", "quoted") and token[0] not in keywords
            is_negation = token[0] == "~" and words[-1:] in (["("], [","], ["&"], ["|"])
            plain = token[0] if is_negation else _IN_PYTHON.get(token[0], token[0])
            words.append("_" if masked else plain)
            self._starts[column] = self._ends[column + len(words[-1])] = token
            column += len(words[-1]) + 1
        try:
            self.tree = ast.parse(" ".join(words), mode="eval").body
        except SyntaxError as error:
            token = self._starts.get((error.offset or 0) - 1, tokens[-1])
            advice = "Check the brackets and operators; a product needs its sign, as in 2*x."
            raise self.error("cannot be read", token.span(), advice) from None
        except (RecursionError, MemoryError):
            raise self.error("is nested too deeply", None, "Split it up.") from None

    def _check(self, tokens: list[re.Match[str]]) -> None:
        runs = [[0, 0]]  # for each open bracket, its terms, and the factors of its last term
        for token in tokens:
            word = token[0]
            if word == "`":
                advice = "Backticks come in pairs, around a name with none of < [ ] ; # in it."
                raise self.error("has a name that cannot be used", token.span(), advice)
            if token.lastgroup == "other" or (
                token.lastgroup == "name" and not word.rstrip("'").replace(".", "_").isidentifier()
            ):
                advice = "Write a power as x**2, and put an unusual name between backticks."
                if word == "'":
                    advice = "A derivative is that of one variable, as in x'. A transpose is A.T."
                raise self.error(f"holds {word!r}, which has no meaning", token.span(), advice)
            if word in "([":
                runs.append([0, 0])
            elif word in ")]" and len(runs) > 1:
                runs.pop()
            elif word in ("+", "-", "&", "|"):
                runs[-1] = [runs[-1][0] + 1, 0]
            elif word in ("*", "/", "@", ".T"):
                runs[-1][1] += 1
            if len(runs) > MAX_NESTING + 1:
                raise self.error(f"is nested more than {MAX_NESTING} deep", token.span())
            if max(runs[-1]) > MAX_RUN:
                advice = "Group them in brackets, or use sum(... for k in range(...))."
                kind = "factors" if runs[-1][1] else "terms"
                raise self.error(f"has more than {MAX_RUN:,} {kind} in a row", token.span(), advice)

    def spelling(self, node: ast.Name) -> str:
        """A name as it was written, with any backticks."""
        return self._starts[node.col_offset][0]

    def replace(self, name: str, text: str) -> str:
        """The statement with other text wherever it has this name."""
        return _TOKEN.sub(lambda token: text if token[0] == name else token[0], self.text)

    def span(self, first: ast.expr, last: ast.expr | None = None) -> Span:
        """The text from one node to another, widened to hold whole pairs of brackets."""
        start = self._starts[first.col_offset].start()
        stop = self._ends[(last or first).end_col_offset].end()
        if last is not None:
            depth = lowest = 0
            for token in _TOKEN.finditer(self.text, start, stop):
                depth += (token[0] == "(") - (token[0] == ")")
                lowest = min(lowest, depth)
            for _ in range(-lowest):
                start = self.text.rindex("(", 0, start)
            for _ in range(depth - lowest):
                stop = self.text.index(")", stop) + 1
        return start, stop

    def error(self, fault: str, where: ast.expr | Span | None, advice: str = "") -> ModelError:
        span = self.span(where) if isinstance(where, ast.expr) else where
        return marked_error(f"{self.subject} {fault}.", self.text, span, advice, self.equation)
