"""Compares runs that were made in turns. The machine's speed drifts less within a turn than between two."""

import statistics
from collections.abc import Iterable, Sequence

CLOSE = 1.5


def in_order_of(turn: int, ways: Sequence[str]) -> list[str]:
    """A run is slowed by what the one before has left to the kernel, so each way gets each place, and then the order reverses."""
    lap, first = divmod(turn, len(ways))
    return [*ways[first:], *ways[:first]][:: -1 if lap % 2 else 1]


def median_ratio(above: Iterable[float], below: Iterable[float]) -> float:
    """Over the turns that both had."""
    return statistics.median(upper / lower for upper, lower in zip(above, below, strict=False))


def are_close(first: Iterable[float], second: Iterable[float]) -> bool:
    """Whether it takes more than a few turns to tell them apart."""
    return 1 / CLOSE < median_ratio(first, second) < CLOSE
