_BASE_: votenet.yaml
MODEL:
  FIRST_STAGE: demo/imvotenet_2d.yaml
SOLVER:
  MAX_ITER: 1000
