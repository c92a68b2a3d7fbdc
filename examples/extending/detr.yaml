# Fine-tuning with the optimiser of DETR's paper (Carion et al., ECCV 2020).
MODEL:
  META_ARCHITECTURE: DETR
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  DW: {ENABLED: True}
INPUT:
  FORMAT: RGB
SOLVER:
  OPTIMIZER: AdamW
  BASE_LR: 0.0001
  BACKBONE_LR_FACTOR: 0.1
  CLIP_GRADIENTS: {ENABLED: True, CLIP_TYPE: full_model, CLIP_VALUE: 0.1}
  WARMUP_ITERS: 0
  IMS_PER_BATCH: 4
  MAX_ITER: 10000
  COMPILE: False  # the Hungarian matching runs on the host
