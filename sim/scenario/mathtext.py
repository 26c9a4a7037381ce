"""Text for Matplotlib: mathematics where a figure's labels ask for it, and plain text everywhere else."""

import re
import textwrap

from csiloop.components import CsiloopError

from .schema import FigureSettings

# As in Pandoc, "$5 and $6" is not mathematics: no space lies inside either sign, and no digit follows the second.
_MATH = re.compile(r"((?<!\\)\$(?!\s)[^$\n]+(?<![\s\\])\$(?!\d))")


def plain(text: str) -> str:
    """Keeps Matplotlib from reading a name as mathematics."""
    return text.replace("$", r"\$")


def with_math(label: str) -> str:
    """A label whose `$...$` are mathtext. One that Matplotlib cannot read stays as it is written."""
    return plain(label) if _fault(label) else _marked_up(label)


def wrapped(text: str, letters: int) -> str:
    """Marked-up text in lines of about that length. Mathematics is not broken."""
    kept = _MATH.sub(lambda match: match[0].replace(" ", "\0"), text)
    lines = (textwrap.fill(line, letters, break_long_words=False, break_on_hyphens=False) for line in kept.split("\n"))
    return "\n".join(lines).replace("\0", " ")


def check_math(figure: FigureSettings) -> None:
    """Refuses a figure whose mathtext Matplotlib cannot read."""
    for label in (figure.title, figure.x_label or "", figure.y_label or "", *figure.labels.values()):
        if fault := _fault(label):
            raise CsiloopError(f"figure {figure.name!r}: {label!r} is not valid mathtext: {fault}")


def _marked_up(label: str) -> str:
    parts = _MATH.split(label)
    return "".join(part if index % 2 else plain(part.replace(r"\$", "$")) for index, part in enumerate(parts))


def _fault(label: str) -> str | None:
    for line in filter(_MATH.search, label.split("\n")):
        from matplotlib.mathtext import MathTextParser

        try:
            MathTextParser("path").parse(_marked_up(line))
        except ValueError as error:
            return re.sub(r"^\w+Exception: |\s+\(at char.*", "", str(error).strip().splitlines()[-1])
    return None
