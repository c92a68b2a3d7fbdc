"""Turn the official SUN RGB-D download into the sunrgbd_trainval layout, without MATLAB."""

import argparse
import os
import sys
from pathlib import Path

from dw2d3d.data.formats.sunrgbd.preparing import prepare
from dw2d3d.errors import UserError


def main() -> None:
    datasets = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("download", type=Path, help="the folder with SUNRGBD/, SUNRGBDtoolbox/ and the v2 files")
    output = datasets / "sunrgbd" / "sunrgbd_trainval"
    add("--output", type=Path, default=output, help="default: %(default)s")
    add("--labels", choices=["v1", "v2"], default="v2", help="default: v2; run again for the other")
    add("--subset", action="store_true", help="accept a download that lacks frames")
    add("--workers", type=int, default=min(os.cpu_count() or 1, 16), help="default: %(default)s")
    args = parser.parse_args()
    if args.workers < 1:
        parser.error("--workers must be at least 1")
    options = {"version": int(args.labels[1]), "subset": args.subset, "workers": args.workers}
    try:
        print(prepare(args.download, args.output, **options))
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
