"""The README's plot."""

WIDTH, LEFT, TOP, ROW, LONGEST = 640, 90, 62, 32, 480
STYLE = 'font-family="sans-serif" font-size="14" fill="#222"'


def draw_speedups(speedups: dict[str, float]) -> str:
    """An SVG with a bar for each write size, and a line at the bare directory's speed."""
    scale, bottom = LONGEST / max(1, *speedups.values()), TOP + ROW * len(speedups)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" {STYLE}>',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="24" font-size="16" font-weight="bold">Write speed under shunt run, by write size</text>',
        '<text x="12" y="44" fill="#555">Four processes, one file, strided, the whole command</text>',
    ]
    for row, (size, speedup) in enumerate(speedups.items()):
        top, length = TOP + ROW * row, speedup * scale
        parts += [
            f'<text x="{LEFT - 10}" y="{top + 17}" text-anchor="end">{size}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{length:.0f}" height="{ROW - 8}" fill="#2a6fb0"/>',
            f'<text x="{LEFT + max(length, scale) + 8:.0f}" y="{top + 17}">{speedup:.1f}&#215;</text>',
        ]
    parts += [
        f'<path d="M{LEFT + scale:.0f} {TOP - 4}V{bottom + 2}" stroke="#d9730d" stroke-width="2"/>',
        f'<text x="{LEFT + scale - 4:.0f}" y="{bottom + 18}" fill="#a85400">the same program without Shunt</text>',
        "</svg>\n",
    ]
    return "\n".join(parts)
