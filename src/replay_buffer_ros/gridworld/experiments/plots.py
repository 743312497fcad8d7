"""A figure for each experiment. Needs the `plot` extra."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from replay_buffer_ros.checks import check_choice
from replay_buffer_ros.errors import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    needing_extra,
)
from replay_buffer_ros.gridworld.experiments import forgetting, replay, retention

with needing_extra("plot"):
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf")


def check_destination(path: Path) -> None:
    """Call this before the experiment, so that a wrong path does not waste it."""
    check_choice("plot format", path.suffix.lower(), _FORMATS)
    if path.is_symlink() or path.exists():
        raise AlreadyExistsError(f"{path} exists; remove it or choose another name")
    if not path.parent.exists():
        raise NotFoundError(f"there is no directory {path.parent}")
    if not path.parent.is_dir():
        raise InvalidInputError(f"{path.parent} is a file")


def save(figure: Figure, path: Path) -> None:
    image = io.BytesIO()
    figure.savefig(image, format=path.suffix[1:].lower(), dpi=90)
    with path.open("xb") as file:
        file.write(image.getvalue())


def _panels(title: str) -> tuple[Figure, Axes, Axes]:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    figure.suptitle(title)
    left, right = figure.subplots(1, 2)
    for axes in (left, right):
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, left, right


def replay_figure(
    results: Mapping[replay.ReplayArm, Sequence[replay.ReplayRun]], title: str
) -> Figure:
    figure, by_episode, by_step = _panels(title)
    capacities = list(dict.fromkeys(arm.capacity for arm in results))
    for arm, runs in results.items():
        colour, dashes = f"C{capacities.index(arm.capacity)}", "--" if arm.updates == 1 else "-"
        good = np.mean([each.good for each in runs], axis=0)
        by_episode.plot(np.arange(len(good)) + 1, good, dashes, color=colour, label=str(arm))
        steps = sorted(each.steps[each.first_good - 1] for each in runs if each.good.any())
        reached = np.arange(1, len(steps) + 1) / len(runs)
        by_step.plot(steps, reached, dashes, color=colour, drawstyle="steps-post")
    by_episode.set(xlabel="episode", ylabel="share of seeds that are good", xscale="log")
    by_step.set(xlabel="environment steps", ylabel="share that has been good", xlim=(50, None))
    by_step.set_xscale("log")
    figure.legend(title="C, K", loc="outside right center", frameon=False)
    return figure


def retention_figure(
    summaries: Mapping[retention.RetentionArm, retention.RetentionSummary], title: str
) -> Figure:
    figure, holds, early = _panels(title)
    for number, memory in enumerate(retention.MEMORIES):
        found = [summary for arm, summary in summaries.items() if arm.memory == memory]
        places = np.arange(len(found)) + (number - 1) * 0.27
        for axes, pairs in (
            (holds, [(each.holds_one, each.holds_one_formula) for each in found]),
            (early, [(each.early_kept, each.early_kept_formula) for each in found]),
        ):
            value, low, high = np.array([measured for measured, _ in pairs]).T
            axes.bar(places, value, 0.25, yerr=(value - low, high - value), label=memory)
            axes.plot(places, [formula for _, formula in pairs], "kD", markerfacecolor="white")
            axes.set_xticks(range(len(found)), [f"{size:,}" for size in retention.CAPACITIES])
    holds.lines[-1].set_label("formula")
    holds.set(xlabel="capacity", ylabel="chance of holding a collision")
    early.set(xlabel="capacity", ylabel="share of early collisions kept")
    figure.legend(*holds.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


def forgetting_figure(
    results: Mapping[forgetting.ForgettingArm, Sequence[forgetting.ForgettingRun]], title: str
) -> Figure:
    figure, error, good = _panels(title)
    for arm, runs in results.items():
        steps = runs[0].steps
        error.plot(steps, np.mean([each.stairwell_error for each in runs], 0), label=str(arm))
        good.plot(steps, np.mean([each.good for each in runs], 0))
    for axes in (error, good):
        axes.axvspan(0, forgetting.EXPLORING_SHARE * steps[-1], color="0.92")
        axes.locator_params("x", nbins=5)
        axes.set_xlabel("step (grey: exploration fades)")
    error.set(ylabel="mean error of Q at the stairwells", yscale="log")
    good.set_ylabel("share of seeds that are good")
    figure.legend(loc="outside lower center", ncols=len(results), frameon=False)
    return figure
