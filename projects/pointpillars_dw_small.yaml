# A slim PointPillars that learns KITTI's nearest 51 m in under an hour on a CPU.
_BASE_: pointpillars_dw.yaml
MODEL:
  POINT_RANGE: [0, -25.6, -3, 51.2, 25.6, 1]
  PILLARS: {SIZE: 0.2, WIDTH: 32}
  BEV: {WIDTHS: [32, 64, 96], DEPTHS: [3, 4, 4], UP_WIDTH: 32}
SOLVER:
  REFERENCE_WORLD_SIZE: 0
  IMS_PER_BATCH: 4
  BASE_LR: 0.0006
  MAX_ITER: 4000
