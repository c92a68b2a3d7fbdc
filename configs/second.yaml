_BASE_: base/sparse_voxels.yaml
MODEL:
  META_ARCHITECTURE: SECOND
  ANCHOR_HEAD:
    MATCH_ANY_CLASS: True
INPUT:
  LIDAR:
    PASTE_COUNT: {Car: 12, Pedestrian: 6, Cyclist: 6}
    PASTE_MIN_POINTS: {Car: 5, Pedestrian: 10, Cyclist: 10}
    OBJECT_SHIFT_STD: [1.0, 1.0, 0.5]
    OBJECT_MAX_TURN: 0.785398
SOLVER:
  # MMDetection3D's 80 epochs of 3,712 frames. Its learning rate, 0.0018 at batch 48, is scaled
  # by the square root of the ratio of batch sizes.
  IMS_PER_BATCH: 8
  MAX_IMS_PER_BATCH: 48
  BASE_LR: 0.000735
  MAX_ITER: 37120
  CLIP_GRADIENTS: {CLIP_VALUE: 10}
