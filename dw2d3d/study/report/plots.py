"""The report's plots, as SVG text."""

from __future__ import annotations

import io
import warnings
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from itertools import groupby
from statistics import fmean
from typing import Any

import matplotlib
import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dw2d3d.core import Positives, Term, make_weighting
from dw2d3d.core.weight import judge
from dw2d3d.study.report.wording import subject
from dw2d3d.study.statistics import BETTER, UNCLEAR, WORSE

Log = Sequence[Mapping[str, float]]

_INK, _GREY = "#1c2330", "#8691a6"
_VERDICT_COLOURS = {BETTER: "#0a7d45", WORSE: "#c23b22", UNCLEAR: "#44506a"}
_ARM_COLOURS = [_INK, *(f"C{number}" for number in (0, 1, 2, 3, 4, 5, 6, 8, 9))]
_ARM_DASHES: Any = ["-", "--", ":"]
_MOST_POINTS = 200
_STYLE: Any = {
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "dw2d3d",
    "text.parse_math": False,  # a name may hold a dollar sign
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "figure.constrained_layout.use": True,
}


def _as_svg(plot: Callable[..., Figure]) -> Callable[..., str]:
    @wraps(plot)
    def draw(*args: Any) -> str:
        text = io.StringIO()
        with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            plot(*args).savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        return text.getvalue()

    return draw


@_as_svg
def forest(comparisons: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot each change and its interval. 2D and 3D stand side by side, and nothing is pooled."""
    panels: dict[str, list[Any]] = defaultdict(list)
    for (domain, *_), group in groupby(
        comparisons, lambda row: (row["domain"], row["detector"], row["dataset"])
    ):
        rows = list(group)
        heading = f"{subject(rows[0], comparisons)}: {rows[0]['metric'] or 'no result'}"
        panels[domain] += [heading, *rows]
    height = max(map(len, panels.values()))
    figure = Figure((11, 1.1 + 0.3 * height))
    axes = figure.subplots(1, len(panels), sharex=True, squeeze=False)[0]
    for ax, domain in zip(axes, sorted(panels)):
        ax.axvline(0, color=_GREY, linewidth=1)
        for y, row in enumerate(panels[domain]):
            _forest_row(ax, y, row)
        arms = {y: row["arm"] for y, row in enumerate(panels[domain]) if not isinstance(row, str)}
        ax.set_yticks(list(arms), [_short(arm, 28) for arm in arms.values()])
        ax.set(ylim=(height - 0.4, -0.6), xlabel="Change from the baseline, in points")
        ax.set_title(domain.upper(), fontweight="bold")
        ax.tick_params(left=False)
        ax.spines["left"].set_visible(False)
        ax.grid(axis="x", alpha=0.25)
    reach = max(1.0, *np.abs(axes[0].get_xlim()))
    axes[0].set_xlim(-reach, reach)
    return figure


def _forest_row(ax: Axes, y: int, row: Any) -> None:
    if isinstance(row, str):
        ax.axhspan(y - 0.42, y + 0.42, color="#eef1f5", zorder=2.5)
        place: Any = {"transform": ax.get_yaxis_transform(), "va": "center", "clip_on": True}
        ax.text(0.01, y, _short(row, 50), fontweight="bold", **place)
    if isinstance(row, str) or row["delta"] is None:
        return
    colour = _VERDICT_COLOURS[row["verdict"]]
    if row["ci_low"] is not None:
        ax.plot([row["ci_low"], row["ci_high"]], [y, y], color=colour, linewidth=2)
    fill = "white" if row["verdict"] == UNCLEAR else colour
    ax.plot(row["delta"], y, "o", color=colour, markerfacecolor=fill, markeredgewidth=1.5)


@_as_svg
def curves(logs: Mapping[str, Sequence[Log]], panels: Mapping[str, str]) -> Figure:
    """Plot each arm's mean and range over its seeds. `panels` maps logged keys to titles."""
    figure = Figure((11, 5.6))
    axes = figure.subplots(2, 3, sharex=True).ravel()
    styles = [(colour, dashes) for dashes in _ARM_DASHES for colour in _ARM_COLOURS]
    styles *= len(logs)
    for ax, (key, title) in zip(axes, panels.items()):
        for (colour, dashes), of_arm in zip(styles, logs.values()):
            steps, low, mean, high = _over_seeds(of_arm, key)
            marker = "o" if len(steps) < 12 else ""
            ax.plot(steps, mean, dashes, color=colour, marker=marker, markersize=3, linewidth=1.3)
            ax.fill_between(steps, low, high, color=colour, alpha=0.12, linewidth=0)
        ax.set_title(_short(title, 44))
        low, high = ax.get_ylim()
        if high - low < 1e-3:  # a constant, whose rounding errors would fill the plot
            ax.set_ylim(low - 0.05, high + 0.05)
        ax.ticklabel_format(useOffset=False)
        ax.grid(alpha=0.25)
    figure.supxlabel("Step", fontsize=10)
    handles = [Line2D([], [], color=colour, linestyle=dashes) for colour, dashes in styles]
    names = [_short(arm, 28) for arm in logs]
    figure.legend(handles[: len(names)], names, loc="outside upper center", ncols=5, frameon=False)
    return figure


def _over_seeds(logs: Sequence[Log], key: str) -> np.ndarray:
    """(4, points): steps, and the least, mean and largest value. Long logs are averaged down."""
    by_step = defaultdict(list)
    for line in (line for log in logs for line in log):
        # A cascade logs for each stage, of which the last detects.
        values = [line[name] for name in (key, f"stage2/{key}") if name in line]
        if values and (values[0] or key != "dw/detected_weight"):  # 0 until some are detected
            by_step[line["iteration"] + 1].append(values[0])
    rows = np.reshape([(s, min(v), fmean(v), max(v)) for s, v in sorted(by_step.items())], (-1, 4))
    if len(rows) > _MOST_POINTS:
        rows = np.array([part.mean(0) for part in np.array_split(rows, _MOST_POINTS)])
    return rows.T


@_as_svg
def weight_surfaces(variants: Sequence[tuple[str, float, float, float]]) -> Figure:
    """Plot the unnormalised weight of each (weighting, threshold, α, β), over lead and IoU."""
    columns = min(len(variants), 3)
    rows = -(-len(variants) // columns)
    figure = Figure((4.2 * columns, 3.6 * rows))
    lead, iou = torch.meshgrid(torch.linspace(-0.5, 1, 61), torch.linspace(0, 1, 61), indexing="ij")
    probs = torch.stack([(1 + lead) / 2, (1 - lead) / 2], -1).flatten(0, 1)
    count = len(probs)
    labels, valid = torch.zeros(count, dtype=torch.long), torch.ones(count, dtype=torch.bool)
    samples = Positives(probs, labels, iou.flatten(), torch.arange(count), valid)
    for number, (name, threshold, alpha, beta) in enumerate(variants, 1):
        weighting = make_weighting(name, threshold, alpha=alpha, beta=beta, normalize=False)
        verdict = judge(probs, labels, samples.ious, weighting.thresholds)
        weights = weighting.weights(samples, verdict, {"": Term("box", samples.ious, 1.0)})["box"]
        ax: Any = figure.add_subplot(rows, columns, number, projection="3d")
        surface = (x.numpy() for x in (lead, iou, weights.view_as(iou)))
        ax.plot_surface(*surface, cmap="viridis", rcount=61, ccount=61, rasterized=True)
        ax.set(xlabel="Lead of the true class", ylabel="IoU", zlabel="Weight")
        ax.set(xticks=[-0.5, 0, 0.5, 1], zlim=(0, float(weights.max())))
        ax.set_title(f"{name}: t = {threshold:g}, α = {alpha:g}, β = {beta:g}")
        ax.set_box_aspect(None, zoom=0.85)
        ax.view_init(24, 40)
    return figure


def _short(text: str, length: int) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if len(text) <= length else f"{text[: length - 1]}…"
