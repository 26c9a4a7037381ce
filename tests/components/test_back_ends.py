import runpy
from pathlib import Path

import pytest

BENCHMARK = Path(__file__).parents[1] / "benchmarks" / "back_ends.py"


def test_jax_gives_the_same_results_and_reads_the_same_bits():
    benchmark, names = runpy.run_path(str(BENCHMARK)), ["etype2", "entropy-ev", "linear"]
    differences = benchmark["differences"]("jax", names, benchmark["outputs"](names))
    assert differences == pytest.approx(dict.fromkeys(differences, 0), abs=1e-4)
    assert len(differences) == 2 * len(names)
