_BASE_: ../configs/fcos.yaml
MODEL:
  DW:
    ENABLED: True
    IOU_THRESHOLD: 0.5
