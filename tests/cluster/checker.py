"""Compare a history of calls with the promises. Times come from one clock that Shunt cannot see."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from workload import LOG, TABLE

Name = tuple[str, int]


@dataclass
class Event:
    call: str
    file: str
    host: str
    writer: str
    start: float
    # Infinite if the process was killed first.
    end: float = math.inf
    number: int = 0
    cell: int = 0
    seen: list[Name | None] = field(default_factory=list)
    # When the writer's next close or fsync ended.
    published: float = math.inf

    @property
    def name(self) -> Name:
        return self.writer, self.number


@dataclass
class Circumstances:
    # When a host lost its caches, and with them any writes that it had not closed or synced.
    crashed: dict[str, float] = field(default_factory=dict)

    def is_promised(self, write: Event, later: Event) -> bool:
        """Whether `write` comes before `later`: a read must see it, and a write must cover it."""
        is_lost = write.start < self.crashed.get(write.host, 0) < min(later.end, write.published)
        return write.end < later.start and not is_lost


def load(paths: Iterable[Path]) -> list[Event]:
    events = {}
    for path in paths:
        # A killed process may leave half a line.
        for line in path.read_text().split("\n")[:-1]:
            event = Event(**json.loads(line))
            event.seen = [name and (name[0], name[1]) for name in event.seen]
            events[path, event.start] = event
    return list(events.values())


def violations(events: list[Event], circumstances: Circumstances) -> Iterator[str]:
    next_sync: dict[tuple[str, str], float] = {}
    for event in sorted(events, key=lambda event: -event.start):
        if event.call == "sync":
            next_sync[event.file, event.writer] = event.end
        event.published = next_sync.get((event.file, event.writer), math.inf)
    for file, check in [(LOG, check_log), (TABLE, check_table)]:
        writes = {event.name: event for event in events if (event.file, event.call) == (file, "write")}
        reads = [event for event in events if (event.file, event.call) == (file, "read") and event.end < math.inf]
        strangers = [
            name
            for read in reads
            for name in read.seen
            if name and (name not in writes or writes[name].start > read.end)
        ]
        if strangers:
            yield f"{file}: {strangers[0]} is torn, or was never written"
        elif reads:
            yield from check(writes, reads, circumstances)


def check_log(writes: dict[Name, Event], reads: list[Event], circumstances: Circumstances) -> Iterator[str]:
    final = max(reads, key=lambda read: read.start).seen
    order, counts = [writes[name] for name in final if name], defaultdict[str, int](int)
    for write in order:
        if write.number != counts[write.writer]:
            yield f"append {write.name} is duplicated or out of order"
        counts[write.writer] = write.number + 1
    for place, write in enumerate(order):
        for later in order[place + 1 :]:
            if later.start < write.start and circumstances.is_promised(later, write):
                yield f"append {write.name} has overtaken {later.name}"
    for read in reads:
        if read.seen != final[: len(read.seen)]:
            yield f"host {read.host} saw appends that have since moved"
        for name in writes.keys() - set(read.seen):
            if circumstances.is_promised(writes[name], read):
                yield f"append {name} is lost to a read on host {read.host}"


def check_table(writes: dict[Name, Event], reads: list[Event], circumstances: Circumstances) -> Iterator[str]:
    for read in reads:
        for cell, name in enumerate(read.seen):
            if name and writes[name].cell != cell:
                yield f"write {name} is in the wrong place"
            for other in writes.values():
                covers = other.cell == cell and (not name or circumstances.is_promised(writes[name], other))
                if covers and circumstances.is_promised(other, read):
                    yield f"host {read.host} read {name}, which {other.name} had overwritten"
