"""The standard split of KITTI's 7,481 labelled frames, into 3,712 and 3,769.

It is that of Chen et al., "3D Object Proposals for Accurate Object Class Detection", NIPS 2015, on
the benchmark of Geiger, Lenz and Urtasun, CVPR 2012. The lists are from OpenPCDet's
data/kitti/ImageSets (Apache-2.0).
"""

from pathlib import Path

STANDARD_SPLITS = {name: Path(__file__).with_name(f"{name}.txt") for name in ("train", "val")}
