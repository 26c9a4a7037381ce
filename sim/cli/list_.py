"""`csiloop list`."""

from csiloop.components import CODECS, PREDICTORS, UPSAMPLERS


def command() -> None:
    """Lists the built-in scenarios, the methods with their options, and the metrics."""
    from ..core.documents import read_toml
    from ..scenario.loading import built_in_scenarios
    from ..scores.catalog import METRICS

    sections = {"Scenarios": {name: read_toml(path)["title"] for name, path in built_in_scenarios().items()}}
    for heading, catalog in (("Predictors", PREDICTORS), ("Codecs", CODECS), ("Upsamplers", UPSAMPLERS)):
        sections[heading] = {}
        for name, method in catalog.items():
            traits = [f"reports {method.reports}"] * (catalog is CODECS)
            traits += ["learned"] * method.learned + ["uses the uplink"] * method.needs_uplink
            traits += ["options: " + ", ".join(method.options)] * bool(method.options)
            sections[heading][name] = "; ".join(traits)
    sections["Metrics"] = {name: metric.label for name, metric in METRICS.items()}
    sections["Metrics"]["user_throughput_p5_mbps"] = "A percentile: any metric takes _p1 to _p99 before its unit"
    width = max(len(name) for entries in sections.values() for name in entries)
    for heading, entries in sections.items():
        print(heading, *(f"  {name:<{width}}  {text}".rstrip() for name, text in entries.items()), "", sep="\n")
    print("`csiloop show NAME` prints a scenario to copy and edit.")
