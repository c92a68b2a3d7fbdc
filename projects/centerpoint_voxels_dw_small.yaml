# The slim SECOND, with a thin centre head.
_BASE_: second_dw_small.yaml
MODEL:
  META_ARCHITECTURE: CenterPointVoxels
  CENTER_HEAD: {WIDTHS: [48], KERNEL: 1}
