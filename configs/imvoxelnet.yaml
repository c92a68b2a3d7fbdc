_BASE_: [base/kitti.yaml, base/kitti_camera.yaml]
MODEL:
  META_ARCHITECTURE: ImVoxelNet
  POINT_RANGE: [-0.16, -39.68, -3.08, 68.96, 39.68, 0.76]
  FPN: {OUT_CHANNELS: 64}
  IMVOXELNET: {CELL_SIZE: 0.32, WIDTHS: [128, 256, 256]}
INPUT:
  MIN_SIZE_TRAIN: [352, 416]
  MAX_SIZE_TRAIN_FROM: 1173
  MAX_SIZE_TRAIN: 1387
  LIDAR: {MAX_TURN: 0, MAX_SCALING: 0}
DATASETS:
  CLASSES: [Car]
SOLVER:
  # MMDetection3D's 36 epochs. Its learning rate, 0.0001 at batch 32, is scaled by the square root
  # of the ratio of batch sizes.
  REFERENCE_WORLD_SIZE: 1
  IMS_PER_BATCH: 4
  MAX_IMS_PER_BATCH: 32
  BASE_LR: 0.0000354
  BACKBONE_LR_FACTOR: 0.1
  BETAS: [0.9, 0.999]
  WEIGHT_DECAY: 0.0001
  WEIGHT_DECAY_NORM: 0.0001
  LR_SCHEDULER_NAME: WarmupMultiStepLR
  STEPS: [22272, 30624]
  MAX_ITER: 33408
CUDNN_BENCHMARK: False  # it would search again for each size of image
