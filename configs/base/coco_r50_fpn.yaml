# ResNet-50 with an FPN, on COCO, with Detectron2's 1x schedule.
_BASE_: imagenet_r50.yaml
MODEL:
  RESNETS:
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    IN_FEATURES: [res3, res4, res5]
INPUT:
  MIN_SIZE_TRAIN: [640, 672, 704, 736, 768, 800]
DATASETS:
  TRAIN: [coco_2017_train]
  TEST: [coco_2017_val]
DATALOADER:
  NUM_WORKERS: 8
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.01
  STEPS: [60000, 80000]
  MAX_ITER: 90000
  AMP:
    ENABLED: True
SEED: 0
