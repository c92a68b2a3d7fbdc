title: The controls and a rival, on a slim VoteNet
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
arms: [dw, shuffled, reversed, constant, iou-balanced]
