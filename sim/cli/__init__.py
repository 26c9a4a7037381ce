"""The command line. Each command is the function `command` of one module, which imports heavy libraries inside it."""

import atexit
import gc
import importlib
import io
import sys
from collections.abc import Sequence

import typer

from csiloop.components import CsiloopError

# Command name -> module, in the order of the help.
COMMANDS = {
    "run": "run",
    "list": "list_",
    "show": "show",
    "plot": "plot",
    "generate": "generate",
    "import": "import_",
    "train": "train",
}

app = typer.Typer(
    help="Simulates channel-state feedback in FDD massive MIMO. Start with: csiloop run quickstart",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
app.callback()(lambda: None)
for name, module in COMMANDS.items():
    app.command(name)(importlib.import_module(f".{module}", __name__).command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits. What a user can put right is one line on stderr, and exit status 1."""
    # Scenarios are UTF-8, so `csiloop show NAME > file` must be too, whatever the locale.
    for screen in (sys.stdout, sys.stderr):
        if isinstance(screen, io.TextIOWrapper):
            screen.reconfigure(encoding="utf-8", errors="replace")
    # On its way out, Python would search TensorFlow's millions of objects for garbage, for over a second.
    atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="csiloop")
    except (CsiloopError, OSError, MemoryError) as error:
        sys.exit("csiloop: " + " ".join(str(error).split()))
