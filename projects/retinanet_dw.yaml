_BASE_: ../configs/retinanet.yaml
MODEL:
  DW:
    ENABLED: True
    IOU_THRESHOLD: 0.5
