"""Prints how each shipped checkpoint was trained, from its record, as the table in docs/training.md."""

from csiloop.components.core.checkpoint import SHIPPED, read_checkpoint


def span(values, digits):
    low, high = (f"{value:.{digits}f}".replace("-", "−") for value in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"


print("| Checkpoint | Weights stored | Channels | Systems | Steps | CPU minutes | Validation score |")
print("|---|---|---|---|---|---|---|")
for path in sorted(SHIPPED.glob("*.npz"), key=lambda path: path.stem):
    record = read_checkpoint(path, with_weights=False).training
    systems, start = record["systems"], record["recipe"].get("start_from")
    if "sgcs" in systems[0]:
        score = f"SGCS {span([system['sgcs'] for system in systems], 3)}"
    else:
        score = f"{span([system['nmse_db'] for system in systems], 1)} dB"
    cells = (
        f"`{path.stem}`",
        f"{record['parameters']:,}",
        ", ".join(dict.fromkeys(system["channel"] for system in systems)),
        len(systems),
        f"{record['steps']:,}" + (f" after `{start}`" if start else ""),
        f"{record['cpu_s'] / 60:.1f}",
        score,
    )
    print("|", " | ".join(map(str, cells)), "|")
