"""Training speed through train_net.py, data loading included.

python benchmarks/training.py projects/pointpillars_dw.yaml DATASETS.TRAIN kitti:/data/kitti:train
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import harmonic_mean

TRAIN_NET = Path(__file__).parents[1] / "train_net.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600, help="the first third is not timed")
    parser.add_argument("config")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, str(TRAIN_NET), "--config-file", args.config, *args.overrides]
        command += ["OUTPUT_DIR", folder, "DATASETS.TEST", "", "SOLVER.MAX_ITER", str(args.steps)]
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        rows = list(map(json.loads, (Path(folder) / "metrics.json").read_text().splitlines()))
    rates = [row["frames_per_second"] for row in rows if row["iteration"] >= args.steps / 3]
    print(
        f"{' '.join([args.config, *args.overrides])}: {harmonic_mean(rates):.1f} frames/s; "
        f"{seconds:.0f} s for the whole process"
    )


if __name__ == "__main__":
    main()
