_BASE_: second.yaml
MODEL:
  CENTER_HEAD: {WIDTHS: [48], KERNEL: 1}
