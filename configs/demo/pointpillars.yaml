# What --demo lays over PointPillars: coarse pillars and a thin network, on generated streets.
MODEL:
  WEIGHTS: ""
  POINT_RANGE: [0, -17.92, -3, 35.84, 17.92, 1]
  PILLARS: {SIZE: 0.32, WIDTH: 16}
  BEV: {WIDTHS: [32, 64], DEPTHS: [3, 3], STRIDES: [2, 2], UP_WIDTH: 32}
INPUT:
  LIDAR: {PASTE_COUNT: {Car: 0, Pedestrian: 5, Cyclist: 5}, MAX_TURN: 0.3}
DATASETS:
  TRAIN: [synth_train]
  TEST: [synth_val]
SOLVER:
  IMS_PER_BATCH: 4
  ACCUMULATE: 1
  BASE_LR: 0.001
  MAX_ITER: 600
  COMPILE: False  # it would take longer than the run
