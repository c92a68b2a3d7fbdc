# A slim Part-A2 for KITTI's nearest 51 m, to train on a CPU.
_BASE_: [parta2_dw.yaml, ../configs/base/small_voxels.yaml]
MODEL:
  PARTA2:
    PRE_NMS_TOPK_TRAIN: 1000
    POST_NMS_TOPK_TRAIN: 256
    ROIS_PER_FRAME_TRAIN: 64
    POOL_SIZE: 8
    WIDTH: 16
    FC_WIDTH: 128
