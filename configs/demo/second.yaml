_BASE_: sparse_voxels.yaml
INPUT:
  LIDAR:
    PASTE_COUNT: {Car: 0, Pedestrian: 5, Cyclist: 5}
    OBJECT_SHIFT_STD: [0.25, 0.25, 0.05]
    OBJECT_MAX_TURN: 0.15
