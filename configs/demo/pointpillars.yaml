# Coarse pillars and a thin network.
_BASE_: streets_3d.yaml
MODEL:
  PILLARS: {SIZE: 0.32, WIDTH: 16}
  BEV: {WIDTHS: [32, 64], DEPTHS: [3, 3], STRIDES: [2, 2], UP_WIDTH: 32}
INPUT:
  LIDAR: {PASTE_COUNT: {Car: 0, Pedestrian: 5, Cyclist: 5}, MAX_TURN: 0.3}
SOLVER:
  REFERENCE_WORLD_SIZE: 0
