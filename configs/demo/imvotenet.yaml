# The demo's Faster R-CNN, at the size of its indoor images, under the demo's VoteNet.
_BASE_: [generalizedrcnn.yaml, votenet.yaml]
MODEL:
  FIRST_STAGE: demo/imvotenet_2d.yaml
  ANCHOR_GENERATOR:
    SIZES: [[20, 30], [45, 65], [90, 120]]
  ROI_HEADS: {BATCH_SIZE_PER_IMAGE: 32}
INPUT:
  MIN_SIZE_TEST: 96
DATASETS:
  CLASSES: [bed, table, sofa, chair, toilet, desk, dresser, night_stand, bookshelf, bathtub]
SOLVER:
  WARMUP_ITERS: 0
  MAX_ITER: 600
