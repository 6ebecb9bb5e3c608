"""Draws confusion matrices and attention."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_MOST_WITH_COUNTS, _LONGEST_TICK = 30, 48


def draw(
    maps: Mapping[str, np.ndarray], labels: Sequence[str], axes: tuple[str, str, str], counts: np.ndarray | None
) -> np.ndarray:
    """Returns the pixels of the matrices, side by side. `counts` are written into the cells of a small one."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    ticks, fonts = tick_labels(labels)
    columns = math.ceil(math.sqrt(len(maps)))
    rows = math.ceil(len(maps) / columns)
    has_counts = counts is not None and len(labels) <= _MOST_WITH_COUNTS
    inches_a_cell = 0.35 if has_counts else 0.15
    side = min(2.5 + inches_a_cell * len(labels), 14) + 0.09 * max(map(len, ticks))
    figure = Figure((side * columns + 1, side * rows + 0.4), dpi=90, layout="constrained")
    for number, (title, matrix) in enumerate(maps.items(), 1):
        plot = figure.add_subplot(rows, columns, number, title=title, ylabel=axes[0], xlabel=axes[1])
        image = plot.imshow(matrix, cmap="Blues", vmin=0, vmax=1)
        plot.set_xticks(range(len(ticks)), ticks, rotation=90, parse_math=False, family=fonts)
        plot.set_yticks(range(len(ticks)), ticks, parse_math=False, family=fonts)
        if has_counts:
            _write_counts(plot, matrix, counts)
    figure.colorbar(image, ax=figure.axes, label=axes[2], shrink=0.5)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())


def tick_labels(labels: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the ticks, and the fonts that draw them. A label that no installed font has is drawn as its number."""
    from matplotlib import font_manager

    fonts, lacking = list[str](), {ord(character) for label in labels for character in label}
    regular = (font for font in font_manager.fontManager.ttflist if font.weight in (400, "normal"))  # Others warn.
    installed = sorted({font.name for font in regular if "Last Resort" not in font.name})
    for name in ("DejaVu Sans", *installed):
        if not lacking:
            break
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # A font may be gone, or have only bitmaps.
            path = font_manager.findfont(font_manager.FontProperties(family=[name]), fallback_to_default=False)
            if drawn := lacking & font_manager.get_font(path).get_charmap().keys():
                fonts.append(name)
                lacking -= drawn
    ticks = []
    for number, label in enumerate(labels, 1):
        if lacking.intersection(map(ord, label)):
            ticks.append(f"#{number}")
        elif len(label) > _LONGEST_TICK:
            ticks.append(f"#{number} {label[: _LONGEST_TICK // 2]}…{label[-_LONGEST_TICK // 2 :]}")
        else:
            ticks.append(label)
    return ticks, fonts or ["DejaVu Sans"]


def _write_counts(plot: Any, shades: np.ndarray, counts: Any) -> None:
    for row, column in np.argwhere(counts):
        color = "white" if shades[row, column] > 0.5 else "black"
        plot.text(column, row, str(counts[row, column]), color=color, ha="center", va="center", fontsize=8)
