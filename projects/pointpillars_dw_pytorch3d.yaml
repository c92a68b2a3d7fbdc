# DW's IoU from pytorch3d.ops.box3d_overlap. See docs/iou.md for how to install it, and its errors.
_BASE_: pointpillars_dw.yaml
MODEL:
  DW:
    IOU_BACKEND: pytorch3d
