"""Each experiment's results as rows of text, headings first."""

import math
from collections.abc import Iterator, Mapping, Sequence

from replay_buffer_ros.gridworld.experiments import forgetting, replay, retention
from replay_buffer_ros.gridworld.experiments.estimates import Estimate

type Table = Iterator[tuple[str, ...]]


def _number(value: float, form: str) -> str:
    return "-" if math.isnan(value) else format(value, form)


def _interval(estimate: Estimate, form: str) -> str:
    value, low, high = (_number(each, form) for each in estimate)
    return value if math.isnan(estimate.low) else f"{value} ({low} to {high})"


def replay_table(
    results: Mapping[replay.ReplayArm, Sequence[replay.ReplayRun]], episodes: int
) -> Table:
    yield (
        "C, K", "reached good", "first good episode", "median", "steps", "updates",
        "stays good from", f"good at {episodes}",
    )  # fmt: skip
    for arm, runs in results.items():
        found = replay.summarise(arm, runs)
        yield (
            str(arm),
            f"{found.reached}/{found.seeds}",
            _interval(found.first_good, ".1f"),
            _number(found.median_first_good, "g"),
            _number(found.steps, ",.0f"),
            _number(found.updates, ",.0f"),
            _number(found.stays_good_from, ".1f"),
            f"{found.good_at_end}/{found.seeds}",
        )


def retention_table(
    summaries: Mapping[retention.RetentionArm, retention.RetentionSummary],
) -> Table:
    yield (
        "memory", "capacity", "holds a collision", "formula", "early ones kept", "formula",
        "per 10,000 draws",
    )  # fmt: skip
    for arm, found in summaries.items():
        yield (
            arm.memory,
            f"{arm.capacity:,}",
            _interval(found.holds_one, ".3f"),
            f"{found.holds_one_formula:.4f}",
            _number(found.early_kept.value, ".4f"),
            f"{found.early_kept_formula:.4f}",
            _interval(Estimate(*(10_000 * each for each in found.drawn_share)), ".1f"),
        )


def forgetting_table(
    results: Mapping[forgetting.ForgettingArm, Sequence[forgetting.ForgettingRun]],
) -> Table:
    yield "memory", "stairwell Q error", "policy good, % of time", "collisions"
    for arm, runs in results.items():
        yield str(arm), *(_interval(each, ".1f") for each in forgetting.score(runs))
    (first, baseline), *others = results.items()
    yield f"change from {first}:", "", "", ""
    for arm, runs in others:
        yield f"  {arm}", *(_interval(each, "+.1f") for each in forgetting.score(runs, baseline))
