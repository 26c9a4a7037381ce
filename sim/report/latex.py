"""Tables as LaTeX, for `\\input` in a document that loads booktabs."""

from .summary import Rows, split_columns

_ESCAPES = str.maketrans(
    {letter: "\\" + letter for letter in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": r"\`{}", "\n": " ", "\r": " "}
    # At the start of a row, these would be read as an argument of the line break before it.
    | {"[": "{[}", "*": "{*}"}
    | {"–": "--", "±": r"$\pm$", "−": "$-$", "×": r"$\times$", "°": r"$^\circ$", "≤": r"$\leq$", "≥": r"$\geq$"}
    | {"µ": r"$\mu$", "μ": r"$\mu$", "ρ": r"$\rho$", "α": r"$\alpha$", "β": r"$\beta$", "λ": r"$\lambda$"}
)
# What a page of two columns holds at \footnotesize.
_LETTERS_ACROSS = 135


def latex_table(*tables: Rows) -> bytes:
    """For each header with its rows, a `tabular`, or several if the metrics do not fit across a page."""
    return "\n\\medskip\n".join(tabular for rows in tables for tabular in _tabulars(rows)).encode()


def _tabulars(rows: Rows) -> list[str]:
    labels, tabulars = rows[0].index("Bits"), []
    header = [_heading(cell) for cell in rows[0]]
    body = [[_text(cell) if at < labels else _number(cell) for at, cell in enumerate(row)] for row in rows[1:]]
    widths = [max(map(len, [*_lines(heading), *cells])) for heading, *cells in zip(*rows, strict=True)]
    for part in split_columns(rows[0], widths, _LETTERS_ACROSS):
        first, *others = (" & ".join(row[column] for column in part) + r" \\" for row in (header, *body))
        alignment = "l" * labels + "r" * (len(part) - labels)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", first, r"\midrule", *others, r"\bottomrule"]
        tabulars.append("\n".join([*lines, "\\end{tabular}\n"]))
    return tabulars


def _text(cell: str) -> str:
    return cell.replace("--", "-\0-").translate(_ESCAPES).replace("\0", "{}")


def _number(cell: str) -> str:
    return cell.replace("-", "−").translate(_ESCAPES)


def _lines(heading: str) -> list[str]:
    """A heading has its unit on a line of its own."""
    return heading.replace(" (", "\n(").split("\n")


def _heading(cell: str) -> str:
    lines = [_text(line) for line in _lines(cell)]
    return lines[0] if len(lines) == 1 else r"\shortstack[r]{" + r" \\ ".join(lines) + "}"
