title: DW with a threshold of 0.75, on a slim FCOS
seeds: 5
evaluations: 1
set:
  DATASETS.TRAIN: voc:datasets/bccd:trainval
  DATASETS.TEST: voc:datasets/bccd:test
  INPUT.MIN_SIZE_TRAIN: [240]
  INPUT.MIN_SIZE_TEST: 240
  SOLVER.BASE_LR: 0.0006
  SOLVER.WARMUP_ITERS: 50
  SOLVER.MAX_ITER: 500
detectors:
  FCOS: {config: fcos_dw_small, metric: bbox/AP}
arms:
  t = 0.75: {MODEL.DW.IOU_THRESHOLD: 0.75}
