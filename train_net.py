#!/usr/bin/env python
"""Train or evaluate a detector. The same as `dw2d3d train`; see --help."""

import sys

from dw2d3d.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
