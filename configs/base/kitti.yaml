# KITTI's three classes, for the detectors with an anchor head.
MODEL:
  ANCHOR_HEAD:
    SIZE: {Car: [3.9, 1.6, 1.56], Pedestrian: [0.8, 0.6, 1.73], Cyclist: [1.76, 0.6, 1.73]}
    Z: {Car: -1.0, Pedestrian: 0.265, Cyclist: 0.265}
    NEGATIVE_IOU: {Car: 0.45, Pedestrian: 0.35, Cyclist: 0.35}
    POSITIVE_IOU: {Car: 0.6, Pedestrian: 0.5, Cyclist: 0.5}
  DW:
    # The benchmark's own. Set here so that a baseline logs the same detected share.
    IOU_THRESHOLD: {Car: 0.7, Pedestrian: 0.5, Cyclist: 0.5}
DATASETS:
  TRAIN: [kitti_train]
  TEST: [kitti_val]
  CLASSES: [Car, Pedestrian, Cyclist]
DATALOADER:
  NUM_WORKERS: 0  # the host only copies points; the device augments them
SOLVER:
  OPTIMIZER: AdamW
  BETAS: [0.95, 0.99]
  WEIGHT_DECAY: 0.01
  WEIGHT_DECAY_NORM: 0.01
  LR_SCHEDULER_NAME: Cyclic
  WARMUP_ITERS: 0
  CLIP_GRADIENTS: {ENABLED: True, CLIP_TYPE: full_model, CLIP_VALUE: 35}
  AMP:
    ENABLED: True
TEST:
  DETECTIONS_PER_IMAGE: 50
CUDNN_BENCHMARK: True
SEED: 0
