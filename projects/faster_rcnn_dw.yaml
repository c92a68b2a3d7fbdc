_BASE_: ../configs/faster_rcnn.yaml
MODEL:
  DW:
    ENABLED: True
    IOU_THRESHOLD: 0.5
