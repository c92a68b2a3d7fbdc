_BASE_: base/kitti.yaml
MODEL:
  META_ARCHITECTURE: PointPillars
  POINT_RANGE: [0, -39.68, -3, 69.12, 39.68, 1]
  PILLARS: {SIZE: 0.16, WIDTH: 64}
  BEV: {WIDTHS: [64, 128, 256], DEPTHS: [4, 6, 6], STRIDES: [2, 2, 2], UP_WIDTH: 128}
INPUT:
  LIDAR:
    PASTE_COUNT: 15
    PASTE_ON_PLANE: True  # for ground-truth sampling; ignored without training/planes
SOLVER:
  # MMDetection3D's 160 epochs of 3,712 frames. Its learning rate, 0.001 at batch 48, is scaled
  # by the square root of the ratio of batch sizes.
  REFERENCE_WORLD_SIZE: 1
  IMS_PER_BATCH: 8
  MAX_IMS_PER_BATCH: 48
  BASE_LR: 0.0004
  MAX_ITER: 74240
