title: A search for the detected score's target, on a slim FCOS
seeds: [100, 101, 102]
evaluations: 1
set:
  DATASETS.TRAIN: voc:datasets/bccd:train
  DATASETS.TEST: voc:datasets/bccd:val
  INPUT.MIN_SIZE_TRAIN: [240]
  INPUT.MIN_SIZE_TEST: 240
  SOLVER.BASE_LR: 0.0006
  SOLVER.WARMUP_ITERS: 50
  SOLVER.MAX_ITER: 500
detectors:
  FCOS: {config: fcos_dw_small, metric: bbox/AP}
arms:
  verdict:  # ramps about the middle of the metric's thresholds
    MODEL.DW.ENABLED: False
    MODEL.DETECTED_SCORE: {ENABLED: True, IOU_THRESHOLD: 0.75, RAMP: 0.6, POWER_TEST: 0.5, VOTE_IOU_TEST: 0.6}
  plain IoU:
    MODEL.DW.ENABLED: False
    MODEL.DETECTED_SCORE: {ENABLED: True, IOU_THRESHOLD: 0.5, RAMP: 1, POWER_TEST: 0.5, VOTE_IOU_TEST: 0.6}
