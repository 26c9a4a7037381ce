"""How each shipped checkpoint was trained, from its record: `python tests/benchmarks/shipped_training.py`.

Rewrites the table at the end of docs/reference/checkpoints.md, and draws figures/training.png beside its rows.
"""

import io
import math
from pathlib import Path

import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from csiloop.components.core.checkpoint import SHIPPED, read_checkpoint
from csiloop.sim.core.files import write_file
from csiloop.sim.runner.csv_tables import to_csv

ROOT = Path(__file__).parents[2]
HEADER = "| Checkpoint | Weights stored | Channels | Systems | Steps | CPU minutes | Validation score |"
COLUMNS = 5


def records():
    names = sorted(path.stem for path in SHIPPED.glob("*.npz"))
    return {name: read_checkpoint(name, with_weights=False).training for name in names}


def span(values, digits):
    low, high = (f"{value:.{digits}f}".replace("-", "−") for value in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"


def table_row(name, record):
    systems, start = record["systems"], record["recipe"].get("start_from")
    if "sgcs" in systems[0]:
        score = f"SGCS {span([system['sgcs'] for system in systems], 3)}"
    else:
        score = f"{span([system['nmse_db'] for system in systems], 1)} dB"
    cells = (
        f"`{name}`",
        f"{record['parameters']:,}",
        ", ".join(dict.fromkeys(system["channel"] for system in systems)),
        len(systems),
        f"{record['steps']:,}" + (f" after `{start}`" if start else ""),
        f"{(record['cpu_s'] + record['earlier_cpu_s']) / 60:.1f}" + (" in all" if start else ""),
        score,
    )
    return f"| {' | '.join(map(str, cells))} |"


def curve(name, record):
    """A row for each validation. A record that has no times for them is taken to have had steps of equal cost."""
    # The losses that can be negative are in dB already.
    in_db = record["validation_loss"] < 0
    for step, loss in record["validations"].items():
        cpu_s = record.get("validation_cpu_s", {}).get(step, record["cpu_s"] * int(step) / record["steps"])
        yield {
            "checkpoint": name,
            "step": int(step),
            "cpu_minutes": (record["earlier_cpu_s"] + cpu_s) / 60,
            "error_db": loss if in_db else 10 * math.log10(loss),
            "kept": int(step) == record["best_step"],
        }


def drawn(curves, starts):
    """A panel for each checkpoint, as a PNG. One that only starts another shares that one's panel, in grey."""
    names = [name for name in starts if name not in {f"{other}-start" for other in starts}]
    rows = math.ceil(len(names) / COLUMNS)
    figure = Figure((1.9 * COLUMNS, 1.35 * rows + 0.4), layout="constrained")
    for number, name in enumerate(names, 1):
        axes, own = figure.add_subplot(rows, COLUMNS, number), curves[curves.checkpoint == name]
        axes.plot("cpu_minutes", "error_db", ".-", color="0.6", data=curves[curves.checkpoint == starts[name]])
        axes.plot("cpu_minutes", "error_db", ".-", color="#0072B2", data=own)
        axes.plot("cpu_minutes", "error_db", "o", color="#D55E00", mfc="none", ms=6, data=own[own.kept])
        axes.set_title(name, size="small")
    figure.supxlabel("Training time (CPU minutes); the ring marks the weights that were kept", size="medium")
    figure.supylabel("Error on validation users (dB): NMSE, or 1 − SGCS", size="medium")
    figure.savefig(image := io.BytesIO(), format="png", dpi=150)
    return image.getvalue()


def main():
    trainings, page = records(), ROOT / "docs/reference/checkpoints.md"
    table = "\n".join([HEADER, "|---" * 7 + "|", *(table_row(*entry) for entry in trainings.items())])
    print(table)
    write_file(page, (page.read_text(encoding="utf-8").partition(HEADER)[0] + table + "\n").encode())

    curves = pd.DataFrame(row for entry in trainings.items() for row in curve(*entry))
    starts = {name: record["recipe"].get("start_from") for name, record in trainings.items()}
    with matplotlib.style.context(ROOT / "sim/report/paper.mplstyle"):
        write_file(ROOT / "figures/training.png", drawn(curves, starts))
    write_file(ROOT / "figures/training.csv", to_csv(curves))


if __name__ == "__main__":
    main()
