"""Collects samples, and shows them as tables and as JSON."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Table:
    """Files a second, for each workload and system. The first system is compared with the others."""

    title: str
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    notes: dict[str, dict[str, int]] = field(default_factory=dict)

    def add(self, workload: str, system: str, rate: float) -> None:
        self.samples.setdefault(workload, {}).setdefault(system, []).append(rate)

    def ratios(self, workloads: Sequence[str]) -> dict[str, float]:
        """The geometric mean of the first system's medians over each other's."""
        rows = [{name: statistics.median(rates) for name, rates in self.samples[row].items()} for row in workloads]
        first, *others = rows[0]
        return {other: statistics.geometric_mean(row[first] / row[other] for row in rows) for other in others}

    def json(self) -> dict[str, object]:
        rows = {
            workload: {
                system: {"median": statistics.median(rates), "min": min(rates), "max": max(rates), "samples": rates}
                for system, rates in systems.items()
            }
            for workload, systems in self.samples.items()
        }
        means = self.ratios(list(self.samples))
        return {"title": self.title, "unit": "files/s", "rows": rows, "geometric_mean_ratio": means, **self.notes}

    def markdown(self) -> str:
        def cell(rates: list[float]) -> str:
            median = statistics.median(rates)
            return f"{median:,.0f} ±{(max(rates) - min(rates)) / 2 / median:.0%}"

        def line(*cells: str) -> str:
            return f"| {' | '.join(cells)} |"

        systems = list(next(iter(self.samples.values())))
        lines = [f"### {self.title}", "", line("files/s", *systems), line("---", *["--:"] * len(systems))]
        lines += [line(workload, *map(cell, row.values())) for workload, row in self.samples.items()]
        for group in dict.fromkeys(workload.split(",")[0] for workload in self.samples) | {"": None}:
            means = self.ratios([workload for workload in self.samples if workload.startswith(group)])
            label = f"**{systems[0]} ÷ other, {group or 'all'}**"
            lines.append(line(label, "", *(f"**{ratio:.2f}**" for ratio in means.values())))
        lines += [line(name, *map(str, counts.values())) for name, counts in self.notes.items()]
        return "\n".join(lines) + "\n"
