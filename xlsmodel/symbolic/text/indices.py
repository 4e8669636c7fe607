"""What stands between brackets beside the index: the names of groups, and their labels."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from urllib.parse import quote

from xlsmodel.errors import ModelError
from xlsmodel.symbolic.text.syntax import Source

_INDEXED = re.compile(r"""(`[^`]*`|\w+) ?\[("[^"]*"|'[^']*'|[^\[\]]*)\]""")
_WORD = re.compile(r"\w+|`[^`]*`")
_LETTER = re.compile(r"[^\W\d]|`")


def find_groups(
    texts: Sequence[str],
    listed: Collection[str],
    parameters: Collection[str],
    noise: Collection[str],
    definitions: Collection[str],
) -> frozenset[str]:
    """Those that are listed, and each name that indexes parameters and noise terms alone."""
    matches = (match for text in texts for match in _INDEXED.finditer(text))
    bases = {match[1].strip("`") for match in matches if _LETTER.search(match[2])}
    found, others = set[str](), {*parameters}
    for text in texts if bases & {*parameters, *noise} else ():
        for base, name, is_alone in _indices(text):
            if not is_alone or not (base in parameters or base in noise or base in definitions):
                others.add(name)
            elif base not in definitions:
                found.add(name)
    return frozenset(found - others).union(listed)


def _indices(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each name in brackets that no loop counts with, after its base; and if it stands alone."""
    try:
        source = Source(text, "")
    except ModelError:  # for its reader to report
        return

    def names(tree: ast.AST) -> list[str]:
        return [source.spelling(n).strip("`") for n in ast.walk(tree) if isinstance(n, ast.Name)]

    nodes = [*ast.walk(source.tree)]
    counters = {name for n in nodes if isinstance(n, ast.comprehension) for name in names(n.target)}
    for node in nodes:
        if isinstance(node, ast.Subscript) and isinstance(node.value, ast.Name):
            for index in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
                for name in {*names(index)} - counters:
                    yield names(node.value)[0], name, isinstance(index, ast.Name)


def with_quoted_labels(text: str, bases: Collection[str]) -> str:
    """Any label of these parameters may be written as it is reported, or between quotes."""

    def requoted(match: re.Match[str]) -> str:
        label = match[2].strip()
        if match[1].strip("`") not in bases or (_WORD.fullmatch(label) and not label[0].isdigit()):
            return match[0]
        bare = quote(label.strip("'\"`"), safe=" ,")  # the reader takes no name with < or [ in it
        return f"{match[1]}[`{bare}`]"

    return _INDEXED.sub(requoted, text) if bases else text
