# The Faster R-CNN that MVX-Net's image side starts from.
_BASE_: [faster_rcnn.yaml, base/kitti_camera.yaml]
INPUT:
  MIN_SIZE_TRAIN: [192, 768]
  MAX_SIZE_TRAIN: 2560
DATASETS:
  TRAIN: [kitti_2d_train]
  TEST: [kitti_2d_val]
SOLVER:
  # 20 epochs of 3,712 frames.
  REFERENCE_WORLD_SIZE: 1
  IMS_PER_BATCH: 4
  MAX_IMS_PER_BATCH: 16
  BASE_LR: 0.005
  STEPS: [13000, 17000]
  MAX_ITER: 18560
