"""Training speed through train_net.py, data loading included.

python benchmarks/training.py projects/pointpillars_dw.yaml DATASETS.TRAIN kitti:/data/kitti:train
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import harmonic_mean
from typing import NamedTuple

TRAIN_NET = Path(__file__).parents[1] / "train_net.py"


class Cost(NamedTuple):
    frames_per_second: float  # over the last two thirds of the steps
    seconds: float  # of the whole process
    megabytes: float  # at the peak: of the GPU, or else of the main process


def measure(
    config: str, overrides: Sequence[str], steps: int, variables: Mapping[str, str] | None = None
) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(TRAIN_NET), "--config-file", config, *overrides]
        command += ["OUTPUT_DIR", folder, "DATASETS.TEST", "", "SOLVER.MAX_ITER", str(steps)]
        environment, start = {**os.environ, **(variables or {})}, time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
        seconds = time.perf_counter() - start
        rows = list(map(json.loads, Path(folder, "metrics.json").read_text().splitlines()))
        on_gpu = re.findall(r"max_mem: (\d+)M", Path(folder, "log.txt").read_text())
    # A row covers 20 steps.
    timed = [row for row in rows if row["iteration"] - 19 >= steps / 3] or rows[-1:]
    rate = harmonic_mean([row["frames_per_second"] for row in timed])
    return Cost(rate, seconds, float(on_gpu[-1]) if on_gpu else usage.ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="the first third is not timed")
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE")
    args = parser.parse_args()
    cost = measure(args.config, args.overrides, args.steps)
    print(
        f"{' '.join([args.config, *args.overrides])}: {cost.frames_per_second:.1f} frames/s; "
        f"{cost.seconds:.0f} s for the whole process; {cost.megabytes:,.0f} MiB at the peak"
    )


if __name__ == "__main__":
    main()
