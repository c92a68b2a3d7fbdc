_BASE_: ../configs/imvotenet.yaml
MODEL:
  DW:
    ENABLED: True
    IOU_THRESHOLD: 0.25
