title: The sweep of β, on a slim VoteNet
seeds: 5
evaluations: 1
set:
  DATASETS.TRAIN: sunrgbd:datasets/rooms:train
  DATASETS.TEST: sunrgbd:datasets/rooms:val
detectors:
  VoteNet:
    config: votenet_dw_small
    start_from: votenet_dw_small
    set: {SOLVER.MAX_ITER: 1000, SOLVER.BASE_LR: 0.0005}
    metric: mAP@0.5
arms:
  β = 0.5: {MODEL.DW.BETA: 0.5}
  β = 1: {MODEL.DW.BETA: 1}
  β = 2: {MODEL.DW.BETA: 2}
  β = 4: {MODEL.DW.BETA: 4}
