"""Generated scenes, in which one ray caster renders both a LiDAR and a camera."""

from dw2d3d.data.synth.dataset import write_streets

__all__ = ["write_streets"]
