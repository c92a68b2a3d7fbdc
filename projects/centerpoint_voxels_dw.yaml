_BASE_: ../configs/centerpoint_voxels.yaml
MODEL:
  DW:
    ENABLED: True
    IOU_THRESHOLD: {Car: 0.7, Pedestrian: 0.5, Cyclist: 0.5}
