# A slim ImVoteNet on the slim Faster R-CNN, to train on a CPU.
_BASE_: [imvotenet_dw.yaml, ../configs/base/small_pointnet.yaml]
MODEL:
  FIRST_STAGE: imvotenet_2d_small
