# The frozen 2D stage takes its settings from the checkpoint that it is loaded from.
_BASE_: [faster_rcnn.yaml, votenet.yaml]
MODEL:
  META_ARCHITECTURE: ImVoteNet
  WEIGHTS: ""
  FIRST_STAGE: imvotenet_2d
