"""Each fuzzer runs a few fixed cases, or with FUZZ_SECONDS new ones for that long.

A fault is listed with its seed, which FUZZ_SEED repeats.
"""

import copy
import itertools
import math
import os
import random
import time
import traceback
from collections import Counter

import pytest
from fuzz.memory import memory_capped

NUMBERS = [0, 1, -1, 2, 3, 31, 32, 64, 1000, 100_000, 2**31, 2**40, 2**62, 2**63, 2**64, 10**400]
NUMBERS += [0.5, -0.0, 1e-320, 1e6, 1e308, math.nan, math.inf, -math.inf]
TEXTS = ["", " ", "x", "1", "a\nb", "\0", "\ud800", "é", "../x", "~nobody-here/x", "x" * 300]


class Chance(random.Random):
    def junk(self, depth=2):
        """Any JSON value, with a taste for those at an edge."""
        kind = self.randrange(8 if depth else 6)
        if kind < 6:
            return self.choice([NUMBERS, NUMBERS, NUMBERS, TEXTS, TEXTS, [None, True, False]][kind])
        items = [self.junk(depth - 1) for _ in range(self.randrange(3))]
        return items if kind == 6 else {self.choice(TEXTS): item for item in items}

    def changed(self, document):
        """Copy nested dicts and lists, with one value replaced, moved, added or removed."""
        top = [copy.deepcopy(document)]
        places = list(_places(top))
        (parent, key), (other, other_key) = self.choice(places), self.choice(places)
        value, kind = parent[key], self.randrange(8)
        if kind == 0 and parent is not top:
            del parent[key]
        elif kind == 1:
            parent[key] = copy.deepcopy(other[other_key])
        elif kind == 2 and isinstance(parent, dict):
            parent[str(other_key)] = self.choice([copy.deepcopy(other[other_key]), self.junk()])
        elif kind < 6 and type(value) is int:
            parent[key] = value + self.randint(-9, 9)
        elif kind == 3:
            parent[key] = [value] * self.choice([1, 2, 70])
        else:
            parent[key] = self.junk()
        return top[0]

    def spliced(self, content, words=()):
        """Copy bytes, with one stretch overwritten, inserted, removed or cut off."""
        at = self.randrange(len(content) + 1)
        new = self.choice([self.randbytes(1), b"\xff\xff", b"\0\0", b"\x7f", b"", *words])
        return content[:at] + new + content[at + self.choice([0, 1, 1 << 30, *[len(new)] * 5]) :]


def _places(parent):
    for key in parent if isinstance(parent, dict) else range(len(parent)):
        yield parent, key
        if isinstance(parent[key], dict | list):
            yield from _places(parent[key])


def _seeds(quick):
    if seconds := os.environ.get("FUZZ_SECONDS"):
        deadline = time.monotonic() + float(seconds)
        seeds = itertools.count(random.getrandbits(40))
        return itertools.takewhile(lambda _: time.monotonic() < deadline, seeds)
    return [int(os.environ["FUZZ_SEED"])] if "FUZZ_SEED" in os.environ else range(quick)


@pytest.fixture
def fuzz():
    """Call `case(chance)`, which returns whether its input was accepted, or raises at a fault."""

    def fuzz(case, quick):
        outcomes, faults = Counter(), {}
        with memory_capped(1 << 30):
            for seed in _seeds(quick):
                try:
                    outcomes["accepted" if case(Chance(seed)) else "refused"] += 1
                except Exception as error:  # go on, so that one run shows every kind of fault
                    outcomes["faults"] += 1
                    place = traceback.format_tb(error.__traceback__)[-2:]
                    report = f"FUZZ_SEED={seed}: {error!r:.700}\n{''.join(place)}"
                    faults.setdefault((type(error), *place), report)
        print(dict(outcomes))
        if faults:
            pytest.fail("\n".join(faults.values()), pytrace=False)
        assert len(outcomes) == 2 or outcomes.total() == 1, "the cases are all alike"

    return fuzz
