# What --demo lays over every 2D detector: a tiny network, from scratch, on generated streets.
MODEL:
  WEIGHTS: ""
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE: {NAME: build_tiny_resnet_fpn_backbone}
  RESNETS: {NORM: BN, STEM_OUT_CHANNELS: 16, RES2_OUT_CHANNELS: 16}
  FPN: {IN_FEATURES: [res3, res4, res5], OUT_CHANNELS: 32}
INPUT:
  MIN_SIZE_TRAIN: [128]
  MIN_SIZE_TRAIN_SAMPLING: choice
  MIN_SIZE_TEST: 128
  MAX_SIZE_TRAIN: 416
  MAX_SIZE_TEST: 416
DATASETS:
  TRAIN: [synth_train]
  TEST: [synth_val]
  CLASSES: []
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 8
  ACCUMULATE: 1
  BASE_LR: 0.004
  WEIGHT_DECAY: 0.01
  LR_SCHEDULER_NAME: WarmupCosineLR
  WARMUP_ITERS: 30
  MAX_ITER: 400
  COMPILE: False  # compiling would take longer than the run
  CLIP_GRADIENTS: {ENABLED: True, CLIP_TYPE: full_model, CLIP_VALUE: 10.0}
