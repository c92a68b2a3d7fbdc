"""Our keys in Detectron2's config, and reading configs as people write them."""

from dw2d3d.config.defaults import add_dw_config
from dw2d3d.config.loading import import_modules, load_config

__all__ = ["add_dw_config", "import_modules", "load_config"]
