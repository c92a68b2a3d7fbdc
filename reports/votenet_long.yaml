title: DW on a slim VoteNet that trains to the end of its recipe
seeds: 10
evaluations: 1
detectors:
  VoteNet:
    config: votenet_dw_small
    metric: mAP@0.5
    set:
      DATASETS.TRAIN: sunrgbd:datasets/rooms:train
      DATASETS.TEST: sunrgbd:datasets/rooms:val
arms:
  DW: dw
