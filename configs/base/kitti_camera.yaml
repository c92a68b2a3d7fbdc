# The image side of MVX-Net and ImVoxelNet: ResNet-50 with an FPN.
_BASE_: imagenet_r50.yaml
MODEL:
  BACKBONE:
    NAME: build_resnet_fpn_backbone
  RESNETS:
    OUT_FEATURES: [res2, res3, res4, res5]
  FPN:
    IN_FEATURES: [res2, res3, res4, res5]
INPUT:
  MIN_SIZE_TRAIN_SAMPLING: range
  MIN_SIZE_TEST: 384
  MAX_SIZE_TEST: 1280
DATALOADER:
  NUM_WORKERS: 8
