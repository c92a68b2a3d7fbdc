# Lay this over MVX-Net or ImVoxelNet for an image side that a CPU can train.
MODEL:
  FIRST_STAGE: ""
  WEIGHTS: hf://timm/resnet18.tv_in1k
  RESNETS: {DEPTH: 18, RES2_OUT_CHANNELS: 64}
  FPN: {OUT_CHANNELS: 32, NORM: BN}  # with no norm, features explode at these learning rates
INPUT:
  MIN_SIZE_TRAIN: [176, 192]
  MAX_SIZE_TRAIN_FROM: 0
  MAX_SIZE_TRAIN: 640
  MIN_SIZE_TEST: 192
  MAX_SIZE_TEST: 640
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  BACKBONE_LR_FACTOR: 0.1
  LR_SCHEDULER_NAME: Cyclic
  WARMUP_ITERS: 0
