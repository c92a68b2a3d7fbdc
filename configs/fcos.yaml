_BASE_: base/coco_r50_fpn.yaml
MODEL:
  META_ARCHITECTURE: FCOS
  BACKBONE:
    NAME: build_fcos_resnet_fpn_backbone
