# precision.yaml leans against bf16 on PointPillars, so this asks again with fresh seeds.
title: Whether bf16 costs PointPillars accuracy, on generated streets
demo: true
seeds: [5, 6, 7, 8, 9, 10, 11, 12, 13, 14]
evaluations: 1
detectors:
  PointPillars: pointpillars_dw
arms:
  float32: {SOLVER.AMP.ENABLED: false, MODEL.DW.ENABLED: false}
