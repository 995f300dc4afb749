"""Collects samples, and shows them as tables and as JSON."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass
class Table:
    """A rate for each workload and system. The first system is compared with the others.

    Workloads whose names agree up to a comma form a group.
    """

    title: str
    systems: list[str]
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    notes: dict[str, dict[str, int]] = field(default_factory=dict)
    unit: str = "files/s"

    def add(self, workload: str, system: str, rate: float) -> None:
        self.samples.setdefault(workload, {name: [] for name in self.systems})[system].append(rate)

    def ratios(self, workloads: Iterable[str]) -> dict[str, float]:
        """The geometric mean of the first system's medians over each other's."""
        rows = [{name: statistics.median(rates) for name, rates in self.samples[row].items()} for row in workloads]
        first, *others = self.systems
        return {other: statistics.geometric_mean(row[first] / row[other] for row in rows) for other in others}

    def json(self) -> dict[str, object]:
        means = self.ratios(self.samples)
        return {"title": self.title, self.unit: self.samples, "geometric mean ratio": means, **self.notes}

    def markdown(self) -> str:
        def cell(rates: list[float]) -> str:
            median = statistics.median(rates)
            spread = f" ±{(max(rates) - min(rates)) / 2 / median:.0%}" if len(rates) > 1 else ""
            return f"{median:,.0f}{spread}"

        def line(*cells: str) -> str:
            return f"| {' | '.join(cells)} |"

        def summary(label: str, workloads: Iterable[str]) -> str:
            ratios = (f"**{ratio:.2f}**" for ratio in self.ratios(workloads).values())
            return line(f"**{self.systems[0]} ÷ other, {label}**", "", *ratios)

        groups: dict[str, list[str]] = {}
        for workload in self.samples:
            groups.setdefault(workload.split(",")[0], []).append(workload)
        lines = [f"**{self.title}**", "", line(self.unit, *self.systems), line("---", *["--:"] * len(self.systems))]
        lines += [line(row, *map(cell, self.samples[row].values())) for rows in groups.values() for row in rows]
        lines += [summary(group, rows) for group, rows in groups.items()]
        if 1 < len(groups) < len(self.samples):
            lines.append(summary("all", self.samples))
        lines += [line(note, *(str(row.get(name, "")) for name in self.systems)) for note, row in self.notes.items()]
        return "\n".join(lines) + "\n"
