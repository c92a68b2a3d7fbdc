title: DW on a slim VoteNet, on generated indoor scenes
seeds: 10
evaluations: 1
detectors:
  VoteNet:
    config: votenet_dw_small
    metric: mAP@0.5
    set:
      DATASETS.TRAIN: sunrgbd:datasets/rooms:train
      DATASETS.TEST: sunrgbd:datasets/rooms:val
      SOLVER.MAX_ITER: 1200
arms:
  DW: dw
