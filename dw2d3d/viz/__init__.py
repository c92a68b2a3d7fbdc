"""Pictures of detections, in a colour for each class, over true boxes in dashed white."""

from dw2d3d.viz.bev import draw_bev
from dw2d3d.viz.images import draw_boxes_2d, draw_boxes_3d

__all__ = ["draw_bev", "draw_boxes_2d", "draw_boxes_3d"]
