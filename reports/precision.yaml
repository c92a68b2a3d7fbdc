# The baseline trains in bf16 on a CPU that has it. DW is off in both arms.
title: Whether bf16 costs accuracy, on generated streets
demo: true
seeds: 5
evaluations: 1
detectors:
  FCOS: fcos_dw
  PointPillars: pointpillars_dw
arms:
  float32: {SOLVER.AMP.ENABLED: false, MODEL.DW.ENABLED: false}
