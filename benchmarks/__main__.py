"""Measure speed against peers and limits, and print one Markdown table.

For a GPU, see `python -m benchmarks gpu --help`.
"""

from __future__ import annotations

import argparse
import math
import os
import sys
from importlib import import_module

from benchmarks.harness import Row, existing, print_cells

SUITES = ("operators", "commands", "lidar", "steps", "detectors", "growth")


def main() -> None:
    if sys.argv[1:2] == ["gpu"]:
        import_module("benchmarks.gpu.command").main(sys.argv[2:])
        return
    options = parse_arguments()
    # Before any library starts its threads; child processes inherit it.
    for library in ("OMP", "MKL", "OPENBLAS", "NUMBA", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = str(options.threads)
    print_cells("Case", "Ours", "Peer", "Peer / ours", "Target")
    print_cells(*["---"] * 5)
    for suite in options.suites or SUITES:
        for row in import_module(f"benchmarks.{suite}").rows(options):
            print_cells(*cells(row))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)} (default: all)")
    add("--mmdet3d-python", type=existing, metavar="PATH", help="a Python with MMDetection3D")
    add("--pytorch3d-python", type=existing, metavar="PATH", help="a Python with PyTorch3D")
    data = os.environ.get("DW2D3D_TEST_DATA") or None
    add("--data", type=existing, default=data, metavar="DIR", help="default: $DW2D3D_TEST_DATA")
    add("--detectors", nargs="+", metavar="NAME", help="for that suite (default: all)")
    add("--threads", type=int, default=1, metavar="N", help="for us and the peers (default: 1)")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}; choose from {', '.join(SUITES)}")
    return options


def cells(row: Row) -> list[str]:
    ours, theirs = amount(row.ours, row.unit), f"{row.peer}: {amount(row.theirs, row.unit)}"
    if row.ours is None or row.theirs is None:
        return [row.case, ours, theirs, "", "not measured"]
    ratio = row.theirs / row.ours if row.ours else math.inf
    verdict = ""
    if row.target is not None:
        verdict = f"≥ {row.target:g}: {'met' if ratio >= row.target else '**not met**'}"
    return [row.case, ours, theirs, three_digits(ratio) if row.ours else "", verdict]


def amount(value: float | None, unit: str) -> str:
    if value is None:
        return "not measured"
    if unit == "s" and value < 1:
        value, unit = 1000 * value, "ms"
    return f"{three_digits(value)} {unit}".strip()


def three_digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


if __name__ == "__main__":
    main()
