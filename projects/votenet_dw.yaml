_BASE_: ../configs/votenet.yaml
MODEL:
  DW:
    ENABLED: True
    IOU_THRESHOLD: 0.25
