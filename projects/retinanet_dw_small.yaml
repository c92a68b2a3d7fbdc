_BASE_: [retinanet_dw.yaml, ../configs/base/small_r18.yaml]
MODEL:
  RETINANET:
    NORM: GN  # with no norm, a head this thin starts too slowly for so short a run
SOLVER:
  MAX_ITER: 1200
