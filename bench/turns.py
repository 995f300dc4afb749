"""Compares runs that were made in turns. The machine's speed drifts less within a turn than between two."""

import statistics
from collections.abc import Iterable

CLOSE = 1.5


def median_ratio(above: Iterable[float], below: Iterable[float]) -> float:
    """Over the turns that both had."""
    return statistics.median(upper / lower for upper, lower in zip(above, below, strict=False))


def are_close(first: Iterable[float], second: Iterable[float]) -> bool:
    """Whether it takes more than a few turns to tell them apart."""
    return 1 / CLOSE < median_ratio(first, second) < CLOSE
