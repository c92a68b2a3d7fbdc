# A slim ImVoxelNet for KITTI's nearest 50 m, to train on a CPU.
_BASE_: [imvoxelnet_dw.yaml, ../configs/base/small_camera.yaml]
MODEL:
  POINT_RANGE: [2, -24, -2.75, 50, 24, 0.25]
  IMVOXELNET: {CELL_SIZE: 0.5, WIDTHS: [32, 64]}
SOLVER:
  BASE_LR: 0.0003
  MAX_ITER: 4000
