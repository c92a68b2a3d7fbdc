# Lay this over SECOND, Part-A2 or MVX-Net for a model that a CPU can train.
MODEL:
  POINT_RANGE: [0, -25.6, -3, 51.2, 25.6, 1]
  VOXELS: {SIZE: [0.1, 0.1, 0.2], WIDTHS: [16, 32, 32], DEPTH: 1, OUT_WIDTH: 32}
  BEV: {WIDTHS: [32, 64], DEPTHS: [3, 4], UP_WIDTH: 32}
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.0006
  MAX_ITER: 4000
