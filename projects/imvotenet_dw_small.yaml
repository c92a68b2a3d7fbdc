# A slim ImVoteNet on the slim Faster R-CNN, to train on a CPU.
_BASE_: [imvotenet_dw.yaml, ../configs/base/small_r18.yaml, ../configs/base/small_pointnet.yaml]
MODEL:
  WEIGHTS: ""
  FIRST_STAGE: imvotenet_2d_small
SOLVER:
  WARMUP_ITERS: 0
