"""Generated streets and rooms, in which one ray caster renders every sensor."""

from dw2d3d.data.synth.rooms.dataset import write_rooms
from dw2d3d.data.synth.streets.dataset import write_streets

__all__ = ["write_rooms", "write_streets"]
