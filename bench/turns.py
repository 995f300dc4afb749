"""Compares runs that were made in turns. The machine's speed drifts less within a turn than between two."""

import statistics
from collections.abc import Iterable, Sequence
from typing import TypeVar

CLOSE = 1.5
System = TypeVar("System")


def in_turn(systems: Sequence[System], turn: int) -> list[System]:
    """The order for one round: nobody always runs first."""
    first = turn % len(systems)
    return [*systems[first:], *systems[:first]]


def in_turn_both_ways(systems: Sequence[str], turn: int) -> list[str]:
    """A run is slowed by what the one before has left to the kernel, so every other lap of rounds is reversed."""
    return in_turn(systems, turn)[:: -1 if turn // len(systems) % 2 else 1]


def median_ratio(above: Iterable[float], below: Iterable[float]) -> float:
    """Over the turns that both had."""
    return statistics.median(upper / lower for upper, lower in zip(above, below, strict=False))


def are_close(first: Iterable[float], second: Iterable[float]) -> bool:
    """Whether it takes more than a few turns to tell them apart."""
    return 1 / CLOSE < median_ratio(first, second) < CLOSE
