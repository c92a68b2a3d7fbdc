"""What the things in a street are made of."""

from __future__ import annotations

from dw2d3d.data.synth.solids import Material

GLASS = Material((0.13, 0.19, 0.25), 0.05)
RUBBER = Material((0.06, 0.06, 0.07), 0.08)
STEEL = Material((0.6, 0.61, 0.63), 0.45)
HEADLAMP = Material((1.0, 0.98, 0.8), 0.8)
TAIL_LAMP = Material((0.95, 0.08, 0.05), 0.8)
WHITE_PAINT = Material((0.88, 0.88, 0.85), 0.65)
BARK = Material((0.3, 0.22, 0.15), 0.3)

_DARK, _GREY, _WHITE = (0.14, 0.14, 0.16), (0.55, 0.56, 0.58), (0.88, 0.88, 0.87)
_RED, _BLUE, _GREEN = (0.68, 0.13, 0.12), (0.15, 0.28, 0.62), (0.16, 0.42, 0.28)
_YELLOW = (0.86, 0.68, 0.16)

PAINTS = [_DARK, _GREY, _GREY, _WHITE, _WHITE, _RED, _BLUE, _BLUE, _GREEN, _YELLOW]
SHIRTS = [_DARK, _WHITE, _RED, _BLUE, _GREEN, _YELLOW, (0.55, 0.25, 0.55), (0.9, 0.42, 0.15)]
TROUSERS = [_DARK, (0.16, 0.22, 0.4), (0.5, 0.43, 0.3), (0.3, 0.3, 0.32)]
SKINS = [(0.93, 0.75, 0.63), (0.76, 0.55, 0.4), (0.45, 0.3, 0.21)]
HAIRS = [_DARK, (0.3, 0.19, 0.1), (0.72, 0.6, 0.35)]
WALLS = [(0.82, 0.76, 0.62), (0.62, 0.36, 0.28), (0.8, 0.8, 0.78), (0.55, 0.57, 0.6)]
LEAVES = [(0.2, 0.38, 0.15), (0.33, 0.46, 0.18), (0.16, 0.3, 0.18), (0.5, 0.42, 0.16)]
ASPHALTS = [(0.3, 0.3, 0.32), (0.38, 0.38, 0.38), (0.44, 0.43, 0.42)]
PAVINGS = [(0.58, 0.56, 0.53), (0.56, 0.48, 0.43)]
VERGES = [(0.3, 0.43, 0.2), (0.42, 0.45, 0.26), (0.5, 0.48, 0.44)]
