#!/usr/bin/env python3
"""Draws docs/performance.svg from the model tables of docs/performance.md.

Each column whose cells read "OURS / THEIRS = RATIO" becomes a line, with a dot for each row and a
bar at their geometric mean.
"""

from __future__ import annotations

import argparse
import math
import re
import statistics
import sys
from collections import defaultdict
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
CELL = re.compile(r"([\d.]+) / ([\d.]+) = ([\d.]+)")
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
TICKS = (0.125, 0.25, 0.5, 1, 2)
WIDTH, LEFT, RIGHT, TOP, LINE = 720, 170, 630, 60, 34

Series = dict[str, list[tuple[str, float]]]  # for each column, its models and their ratios


def read_series(text: str) -> Series:
    series: Series = defaultdict(list)
    header: list[str] = []
    for line in text.splitlines():
        cells = [cell.strip(" `") for cell in line.split("|")[1:-1]]
        if not cells or cells[:2] == ["model", "batch"]:
            header = cells
        for title, cell in zip(header, cells, strict=False):
            if match := CELL.fullmatch(cell):
                ours, theirs, stated = map(float, match.groups())
                if abs(ours / theirs - stated) > 0.011:
                    sys.exit(f"{cells[0]}, {title}: {cell} is wrong")
                series[title].append((cells[0], ours / theirs))
    return series


def label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def dot(x: float, y: float, colour: str) -> str:
    return f'<circle cx="{x:.1f}" cy="{y:.0f}" r="4.5" fill="{colour}" fill-opacity="0.85"/>'


def draw(series: Series) -> str:
    points = [point for column in series.values() for point in column]
    models = list(dict.fromkeys(model for model, _ in points))
    low = min(0.5, *(ratio for _, ratio in points)) / 1.25
    high = max(2.0, *(ratio for _, ratio in points)) * 1.1
    bottom = TOP + LINE * len(series)

    def place(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(ratio / low) / math.log(high / low)

    def upright(ratio: float, top: float, length: float, style: str) -> str:
        return f'<path d="M{place(ratio):.1f} {top:.0f}v{length:.0f}" {style}/>'

    parts = [
        label(WIDTH / 2, 22, "Tensoryard's time over its peer's (lower is faster)"),
        label(WIDTH - 16, TOP - 4, "geometric mean", "end"),
    ]
    for tick in (tick for tick in TICKS if low <= tick <= high):
        parts.append(
            upright(tick, TOP, bottom - TOP, f'stroke="{"#555" if tick == 1 else "#ddd"}"')
        )
        parts.append(label(place(tick), bottom + 16, f"{tick:g}\N{MULTIPLICATION SIGN}"))
    for index, model in enumerate(models):
        x = LEFT + 100 * index
        parts += [dot(x, 40, COLOURS[index % len(COLOURS)]), label(x + 9, 44, model, "start")]
    for line, (title, column) in enumerate(series.items()):
        y = TOP + LINE * (line + 0.5)
        mean = statistics.geometric_mean(ratio for _, ratio in column)
        parts += [label(LEFT - 10, y + 4, title, "end"), label(WIDTH - 50, y + 4, f"{mean:.2f}")]
        parts.append(upright(mean, y - 13, 26, 'stroke="#000" stroke-width="2"'))
        for model, ratio in column:
            index = models.index(model)
            offset = 5 * (index - (len(models) - 1) / 2)
            parts.append(dot(place(ratio), y + offset, COLOURS[index % len(COLOURS)]))
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 28}"'
        ' font-family="sans-serif" font-size="12">'
    )
    return "\n".join(
        [opening, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, default=DOCS / "performance.md")
    page = parser.parse_args().page
    series = read_series(page.read_text(encoding="utf-8"))
    if not series:
        sys.exit(f"{page} has no table of models with ratios")
    page.with_suffix(".svg").write_text(draw(series), encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
