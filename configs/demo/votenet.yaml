# Few points and a thin network, on generated indoor scenes.
MODEL:
  WEIGHTS: ""
  POINTNET:
    POINTS: 2048
    CENTRES: [256, 128, 64]
    RADII: [0.3, 0.6, 1.2]
    NEIGHBOURS: [16, 16, 16]
    WIDTHS: [[32, 32], [64, 64], [64, 64]]
    UP_WIDTHS: [[64], [64]]
  VOTE_HEAD: {WIDTH: 64, PROPOSALS: 48}
DATASETS:
  TRAIN: [synth_rooms_train]
  TEST: [synth_rooms_val]
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  IMS_PER_BATCH: 8
  ACCUMULATE: 1
  BASE_LR: 0.001
  LR_SCHEDULER_NAME: Cyclic
  MAX_ITER: 1000
  COMPILE: False  # compiling would take longer than the run
