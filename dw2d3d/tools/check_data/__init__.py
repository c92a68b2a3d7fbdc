"""Looking a data set over for what would give a low AP, before training does."""

from dw2d3d.tools.check_data.check import check_data, default_recipe
from dw2d3d.tools.check_data.report import Report

__all__ = ["Report", "check_data", "default_recipe"]
