# The slim PointPillars, with a centre head that costs about what its anchor head does.
_BASE_: pointpillars_dw_small.yaml
MODEL:
  META_ARCHITECTURE: CenterPoint
  CENTER_HEAD: {WIDTHS: [48], KERNEL: 1, BOX_WEIGHT: 2.0, BOX_CELLS: 3, YAW_AXIS: true}
