"""Pictures of detections, in a colour for each class, over ground truth in dashed white."""

from dw2d3d.viz.views import draw_bev, draw_boxes_2d, draw_boxes_3d

__all__ = ["draw_bev", "draw_boxes_2d", "draw_boxes_3d"]
