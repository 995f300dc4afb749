"""The plot of the MemFS matrix."""

import math
import statistics
from html import escape

from results import Table

COLOURS = ("#2a6fb0", "#d9730d", "#3d8b4f", "#8a8a8a", "#8b4fa0", "#b03a3a")
LEFT, TOP, WIDTH, HEIGHT, GAP = 24, 84, 140, 120, 56


def panel(title: str, rates: dict[str, list[float]], counts: list[str], left: int, top: int) -> list[str]:
    """A line for each system, over the thread counts."""
    highest = max(map(max, rates.values()))
    step = 10 ** math.floor(math.log10(highest))
    ceiling = math.ceil(highest / step) * step
    bottom = top + HEIGHT
    places = [left + WIDTH * index // (len(counts) - 1) for index in range(len(counts))]
    parts = [
        f'<text x="{left}" y="{top - 10}" font-weight="bold">{title}</text>',
        f'<path d="M{left} {top}h{WIDTH}M{left} {bottom}h{WIDTH}" stroke="#ccc"/>',
        f'<text x="{left - 4}" y="{top + 4}" text-anchor="end">{ceiling / 1000:g}</text>',
        f'<text x="{left - 4}" y="{bottom + 4}" text-anchor="end">0</text>',
    ]
    for x, count in zip(places, counts, strict=True):
        parts.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{count}</text>')
    for index, line in enumerate(rates.values()):
        points = " ".join(f"{x},{bottom - HEIGHT * rate / ceiling:.0f}" for x, rate in zip(places, line, strict=True))
        colour = COLOURS[index % len(COLOURS)]
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
    return parts


def draw_matrix(table: Table) -> str:
    """An SVG with a panel for each mode and file size."""
    panels: dict[str, dict[str, list[float]]] = {}
    counts: dict[str, None] = {}
    for workload, samples in table.samples.items():
        title, count = workload.split(" × ")
        counts[count] = None
        for system, rates in samples.items():
            panels.setdefault(title, {}).setdefault(system, []).append(statistics.median(rates))
    width, height = LEFT + (WIDTH + GAP) * (len(panels) // 2), TOP + 2 * (HEIGHT + GAP) - 24
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            'font-family="sans-serif" font-size="12" fill="#222">'
        ),
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-size="16" font-weight="bold">MemFS: thousands of files a second, by threads</text>',
    ]
    for index, system in enumerate(table.systems):
        colour = COLOURS[index % len(COLOURS)]
        parts.append(f'<text x="{12 + 100 * index}" y="46" fill="{colour}">&#9632; {escape(system)}</text>')
    # Each size was written and then read.
    for index, (title, lines) in enumerate(panels.items()):
        column, row = divmod(index, 2)
        parts += panel(title, lines, list(counts), LEFT + 12 + (WIDTH + GAP) * column, TOP + (HEIGHT + GAP) * row)
    return "\n".join([*parts, "</svg>\n"])
