_BASE_: base/coco_r50_fpn.yaml
MODEL:
  META_ARCHITECTURE: RetinaNet
  BACKBONE:
    NAME: build_retinanet_resnet_fpn_backbone
  ANCHOR_GENERATOR:
    SIZES: [  # three to an octave
      [32, 40.317474, 50.796834],
      [64, 80.634947, 101.593667],
      [128, 161.269894, 203.187335],
      [256, 322.539789, 406.374669],
      [512, 645.079578, 812.749339],
    ]
  RETINANET:
    SMOOTH_L1_LOSS_BETA: 0.0
