# ResNet-50 with an FPN, on COCO, with Detectron2's 1x schedule.
MODEL:
  WEIGHTS: hf://timm/resnet50.tv_in1k
  # These three, and RGB input, are what torchvision-style weights expect.
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  RESNETS:
    STRIDE_IN_1X1: False
    OUT_FEATURES: [res3, res4, res5]
  FPN:
    IN_FEATURES: [res3, res4, res5]
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: [640, 672, 704, 736, 768, 800]
DATASETS:
  TRAIN: [coco_2017_train]
  TEST: [coco_2017_val]
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.01
  STEPS: [60000, 80000]
  MAX_ITER: 90000
  AMP:
    ENABLED: True
SEED: 0
