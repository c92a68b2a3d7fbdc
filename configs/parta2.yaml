_BASE_: second.yaml
MODEL:
  META_ARCHITECTURE: PartA2
  ANCHOR_HEAD:
    MATCH_ANY_CLASS: False
    NEGATIVE_IOU: {Car: 0.45, Pedestrian: 0.35, Cyclist: 0.35}
    POSITIVE_IOU: {Car: 0.6, Pedestrian: 0.5, Cyclist: 0.5}
  PARTA2: {POOL_SIZE: 14, WIDTH: 64, FC_WIDTH: 512}
SOLVER:
  # MMDetection3D's 80 epochs. Its learning rate, 0.001 at batch 16, is scaled by the square root
  # of the ratio of batch sizes.
  IMS_PER_BATCH: 4
  MAX_IMS_PER_BATCH: 16
  BASE_LR: 0.0005
  MAX_ITER: 74240
TEST:
  DETECTIONS_PER_IMAGE: 100
