_BASE_: pointpillars.yaml
MODEL:
  CENTER_HEAD: {WIDTHS: [48], KERNEL: 1}
