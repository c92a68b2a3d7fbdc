# Coarse voxels, three stages and a thin network.
_BASE_: streets_3d.yaml
MODEL:
  VOXELS: {SIZE: [0.16, 0.16, 0.2], WIDTHS: [16, 16, 32], DEPTH: 1, OUT_WIDTH: 16}
  BEV: {WIDTHS: [32, 64], DEPTHS: [2, 3], STRIDES: [1, 2], UP_WIDTH: 32}
INPUT:
  LIDAR: {MAX_TURN: 0.3}
SOLVER:
  MAX_ITER: 400
