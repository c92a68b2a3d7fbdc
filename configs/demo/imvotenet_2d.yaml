# How ImVoteNet's demo trains its first stage.
_BASE_: [../imvotenet_2d.yaml, generalizedrcnn.yaml]
INPUT:
  MIN_SIZE_TRAIN: [96]
SOLVER:
  MAX_ITER: 400
