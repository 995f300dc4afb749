"""The tables and the plot of docs/performance-mount.md."""

import statistics

from mount_workloads import GROUPS, LINUX, WORKLOADS
from pages import recorded, table

BARE = "bare"
# Operations per second, by workload and target.
Samples = dict[str, dict[str, list[float]]]

PLOTTED = ["random-read", "random-write", "write-small", "create", "first-stat", "read", "rename", "delete"]
COLOURS = {"mirror": "#2a6fb0", "bindfs": "#d9730d", "mergerfs": "#8a8a8a"}


def ratio(rates: dict[str, list[float]], name: str) -> float:
    return statistics.median(rates[name]) / statistics.median(rates[BARE])


def cell(key: str, rates: dict[str, list[float]], name: str) -> str:
    if name not in rates:
        return ""
    median = statistics.median(rates[name])
    if name == BARE:
        figure = f"{1 / median:.1f} s" if key in LINUX else f"{median:,.0f}/s"
    elif key in LINUX:
        figure = f"{1 / ratio(rates, name):.2f}"
    else:
        figure = f"{ratio(rates, name):.{2 if ratio(rates, name) >= 0.1 else 3}f}"
    spread = (max(rates[name]) - min(rates[name])) / 2 / median
    return f"{figure} ±{spread:.0%}" if len(rates[name]) > 1 else figure


def tables(samples: Samples) -> dict[str, str]:
    """One in Markdown for each group of workloads that was measured."""
    result = {}
    for group, workloads in GROUPS.items():
        keys = [key for key in workloads if key in samples]
        if not keys:
            continue
        names = max((list(samples[key]) for key in keys), key=len)
        rows = [[WORKLOADS[key].title, *(cell(key, samples[key], name) for name in names)] for key in keys]
        result[group] = table(["time ÷ bare" if workloads is LINUX else "speed ÷ bare", *names], rows)
    return result


def summary() -> str:
    """The plotted rows of the data files, without their spread."""
    cells = recorded("mount-data") | recorded("mount-files")
    titles, names = (
        [WORKLOADS[key].title for key in PLOTTED],
        ["mirror", "bind", "bindfs", "union", "mergerfs", "audit", "loggedfs"],
    )
    return table(
        ["speed ÷ bare", *names], ([title, *(cells[title][name].split()[0] for name in names)] for title in titles)
    )


def plot(samples: Samples) -> str:
    """An SVG with each mount's speed as a share of the bare directory's."""
    left, top, bar, row, full = 210, 56, 10, 40, 380
    bottom = top + row * len(PLOTTED)
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{bottom + 24}" font-family="sans-serif" '
            'font-size="13" fill="#222">'
        ),
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="22" font-size="16" font-weight="bold">Speed through a mount</text>',
        f'<path d="M{left + full} {top - 4}V{bottom}" stroke="#ccc" stroke-width="2"/>',
        f'<text x="{left + full}" y="{bottom + 16}" text-anchor="middle" fill="#555">the bare directory</text>',
    ]
    for index, (name, colour) in enumerate(COLOURS.items()):
        parts.append(f'<text x="{left + 90 * index}" y="44" fill="{colour}">&#9632; {name}</text>')
    for line, key in enumerate(PLOTTED):
        y = top + row * line
        parts.append(f'<text x="{left - 8}" y="{y + 20}" text-anchor="end">{WORKLOADS[key].title}</text>')
        for index, (name, colour) in enumerate(COLOURS.items()):
            share, bar_top = ratio(samples[key], name), y + (bar + 1) * index
            length = round(min(share, 1.1) * full)
            parts += [
                f'<rect x="{left}" y="{bar_top}" width="{length}" height="{bar}" fill="{colour}"/>',
                f'<text x="{left + length + 4}" y="{bar_top + 9}" font-size="10">{share:.2f}</text>',
            ]
    return "\n".join([*parts, "</svg>\n"])
