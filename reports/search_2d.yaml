title: A search for better variants of the weight, on a slim FCOS
seeds: [100, 101, 102]
evaluations: 1
imports: [variants.py]  # has only `both`: variants.md says how to run all four
set:
  DATASETS.TRAIN: voc:datasets/bccd:train
  DATASETS.TEST: voc:datasets/bccd:val
  INPUT.MIN_SIZE_TRAIN: [240]
  INPUT.MIN_SIZE_TEST: 240
  SOLVER.BASE_LR: 0.0006
  SOLVER.WARMUP_ITERS: 50
  SOLVER.MAX_ITER: 500
  MODEL.DW.IOU_THRESHOLD: 0.75  # the middle of the metric's thresholds
detectors:
  FCOS: {config: fcos_dw_small, metric: bbox/AP}
arms: [scored, by-object, near, both]
