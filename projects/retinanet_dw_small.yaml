_BASE_: [retinanet_dw.yaml, ../configs/base/small_r18.yaml]
MODEL:
  ANCHOR_GENERATOR:  # halved, as the images are
    SIZES: [[16, 20, 25], [32, 40, 51], [64, 81, 102], [128, 161, 203], [256, 323, 406]]
SOLVER:
  BASE_LR: 0.0006
  MAX_ITER: 1200
