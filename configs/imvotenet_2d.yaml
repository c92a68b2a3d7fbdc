# The Faster R-CNN that ImVoteNet freezes.
_BASE_: faster_rcnn.yaml
INPUT:
  MIN_SIZE_TRAIN: [480, 504, 528, 552, 576, 600]
  MIN_SIZE_TEST: 600
DATASETS:
  TRAIN: [sunrgbd_2d_train]
  TEST: [sunrgbd_2d_val]
SOLVER:
  # MMDetection3D's 8 epochs of 5,285 frames, its batch size and its learning rate.
  REFERENCE_WORLD_SIZE: 1
  IMS_PER_BATCH: 8
  MAX_IMS_PER_BATCH: 8
  BASE_LR: 0.01
  WARMUP_ITERS: 500
  STEPS: [3964]
  MAX_ITER: 5285
