# The first stage of ImVoteNet's demo: the demo's Faster R-CNN, at the size of its rooms' images.
_BASE_: [../imvotenet_2d.yaml, generalizedrcnn.yaml]
MODEL:
  ANCHOR_GENERATOR:
    SIZES: [[20, 30], [45, 65], [90, 120]]
  ROI_HEADS: {BATCH_SIZE_PER_IMAGE: 32}
INPUT:
  MIN_SIZE_TRAIN: [96]
  MIN_SIZE_TEST: 96
SOLVER:
  MAX_ITER: 500
