"""The checker must find each kind of fault."""

import unittest

from checker import Circumstances, Event, Name, violations
from workload import LOG, TABLE


def faults(file: str, seen: list[Name | None], circumstances: Circumstances | None = None) -> str:
    """Host a writes twice and closes; then b opens and writes; then c reads `seen`."""
    history = [
        Event("write", file, "a", "a", 1, 2),
        Event("write", file, "a", "a", 3, 4, number=1),
        Event("sync", file, "a", "a", 5, 6),
        Event("write", file, "b", "b", 8, 9),
        Event("read", file, "c", "", 12, 13, seen=seen),
    ]
    return "\n".join(violations(history, circumstances or Circumstances()))


A0, A1, B0 = ("a", 0), ("a", 1), ("b", 0)


class Checker(unittest.TestCase):
    def test_sound_histories_pass(self) -> None:
        for file, seen in [(LOG, [A0, A1, B0]), (TABLE, [B0])]:
            self.assertEqual(faults(file, list(seen)), "")

    def test_faults_of_appends(self) -> None:
        self.assertIn("is lost", faults(LOG, [A0, A1]))
        self.assertIn("is torn", faults(LOG, [A0, A1, ("torn", 0)]))
        self.assertIn("duplicated", faults(LOG, [A0, A1, A1]))
        self.assertIn("out of order", faults(LOG, [A1, A0]))
        self.assertIn("overtaken", faults(LOG, [B0, A0, A1]))

    def test_faults_of_overwrites(self) -> None:
        self.assertIn("had overwritten", faults(TABLE, [A1]))
        self.assertIn("had overwritten", faults(TABLE, [None]))
        self.assertIn("wrong place", faults(TABLE, [A1, A1]))

    def test_a_crash_may_lose_only_what_was_not_synced(self) -> None:
        self.assertEqual(faults(LOG, [A0, A1], Circumstances(crashed={"b": 10})), "")
        self.assertIn("is lost", faults(LOG, [B0], Circumstances(crashed={"a": 10})))
