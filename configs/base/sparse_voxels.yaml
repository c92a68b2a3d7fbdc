# The sparse encoder and bird's-eye network of SECOND, Part-A2 and MVX-Net.
_BASE_: kitti.yaml
MODEL:
  POINT_RANGE: [0, -40, -3, 70.4, 40, 1]
  VOXELS: {SIZE: [0.05, 0.05, 0.1], WIDTHS: [16, 32, 64, 64], DEPTH: 2, OUT_WIDTH: 128}
  BEV: {WIDTHS: [128, 256], DEPTHS: [6, 6], STRIDES: [1, 2], UP_WIDTH: 256}
  ANCHOR_HEAD:
    PLACEMENT: ends
    NEGATIVE_IOU: {Car: 0.45, Pedestrian: 0.2, Cyclist: 0.2}
    POSITIVE_IOU: {Car: 0.6, Pedestrian: 0.35, Cyclist: 0.35}
SOLVER:
  REFERENCE_WORLD_SIZE: 1
