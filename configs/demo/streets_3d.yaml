# What --demo lays over every 3D detector: a short run from scratch, on generated streets.
MODEL:
  WEIGHTS: ""
  POINT_RANGE: [0, -17.92, -3, 35.84, 17.92, 1]
DATASETS:
  TRAIN: [synth_train]
  TEST: [synth_val]
SOLVER:
  IMS_PER_BATCH: 4
  ACCUMULATE: 1
  BASE_LR: 0.001
  MAX_ITER: 600
  COMPILE: False  # compiling would take longer than the run
