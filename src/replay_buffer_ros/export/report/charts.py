"""Chart geometry in pixels. The template turns it into SVG, and escapes every label."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from replay_buffer_ros.store import Array

_LEFT, _RIGHT, _TOP, _BOTTOM = 50, 14, 8, 20
_PIXELS_PER_X_TICK, _PIXELS_PER_Y_TICK = 60, 26


class Mark(NamedTuple):
    path: str
    style: str  # CSS classes
    tip: str = ""
    link: str = ""


@dataclass(frozen=True)
class Scale:
    """Maps values in [low, high] to pixels in [start, stop]."""

    low: float
    high: float
    start: float
    stop: float
    whole: bool  # whether ticks must be whole numbers

    def __call__(self, values: ArrayLike) -> Array:
        share = (np.asarray(values, float) - self.low) / (self.high - self.low)
        pixels: Array = np.round(self.start + share * (self.stop - self.start), 1)
        return pixels

    def ticks(self, pixels_apart: float) -> list[tuple[float, str]]:
        least = (self.high - self.low) * pixels_apart / abs(self.stop - self.start)
        power = 10.0 ** math.floor(math.log10(least))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
        step = max(step, 1) if self.whole else step
        numbers = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        if len(numbers) < 2 and not (self.whole and step == 1):  # one tick gives no scale
            return self.ticks(pixels_apart / 2)
        return [(float(self(n * step)), _tick_label(n * step)) for n in numbers]


def _tick_label(value: float) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if max(size, 1e4) <= abs(value) < 1e9:
            return f"{value / size:.10g}{suffix}"
    return f"{value:.10g}"


def extent(values: ArrayLike) -> tuple[float, float]:
    """The range of the finite values, widened if it is too narrow to divide up."""
    numbers = np.asarray(values, float)
    finite = numbers[np.isfinite(numbers)]
    low, high = (float(finite.min()), float(finite.max())) if len(finite) else (0.0, 0.0)
    if high - low > max(1e-9 * abs(high), 1e-100):
        return low, high
    margin = max(1.0, 1e-3 * abs(high))
    return low - margin, high + margin


@dataclass
class Chart:
    title: str
    size: tuple[int, int]
    x: Scale
    y: Scale
    caption: str = ""
    marks: list[Mark] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)  # label and style

    @classmethod
    def around(
        cls,
        title: str,
        size: tuple[int, int],
        x: ArrayLike,
        y: ArrayLike,
        *,
        whole_x: bool = True,
        whole_y: bool = False,
        y_down: bool = False,
    ) -> "Chart":
        """An empty chart whose axes hold all finite values of `x` and `y`."""
        ends = (_TOP, size[1] - _BOTTOM) if y_down else (size[1] - _BOTTOM, _TOP)
        across = Scale(*extent(x), _LEFT, size[0] - _RIGHT, whole_x)
        return cls(title, size, across, Scale(*extent(y), *ends, whole_y))

    @property
    def x_ticks(self) -> list[tuple[float, str]]:
        return self.x.ticks(_PIXELS_PER_X_TICK if self.size[0] > 400 else 40)

    @property
    def y_ticks(self) -> list[tuple[float, str]]:
        return self.y.ticks(min(_PIXELS_PER_Y_TICK, self.size[1] // 5))

    def line(self, x: Array, y: Array, style: str) -> None:
        """A line with gaps at values that are not finite. A lone point shows as a dot."""
        parts, joined = [], False
        for across, up in zip(self.x(x).tolist(), self.y(y).tolist(), strict=True):
            if finite := math.isfinite(up):
                parts.append(f"L{across:g} {up:g}" if joined else f"M{across:g} {up:g}h0")
            joined = finite
        self.marks.append(Mark("".join(parts), f"line {style}"))

    def dots(self, x: ArrayLike, y: ArrayLike, style: str, tip: str = "", link: str = "") -> None:
        points = dict.fromkeys(zip(self.x(x).tolist(), self.y(y).tolist(), strict=True))
        path = "".join(f"M{across:g} {up:g}h0" for across, up in points)
        self.marks.append(Mark(path, f"dots {style}", tip, link))

    def boxes(
        self, left: ArrayLike, right: ArrayLike, low: ArrayLike, high: ArrayLike, style: str
    ) -> None:
        sides = np.broadcast_arrays(self.x(left), self.x(right), self.y(low), self.y(high))
        rows = np.column_stack(sides).tolist()
        path = "".join(f"M{a:g} {c:g}H{b:g}V{d:g}H{a:g}z" for a, b, c, d in rows)
        self.marks.append(Mark(path, f"boxes {style}"))

    def bars(self, edges: Array, heights: Array, style: str) -> None:
        used = heights > 0
        self.boxes(edges[:-1][used], edges[1:][used], 0, heights[used], style)

    def rule(self, x: float, style: str) -> None:
        path = f"M{self.x(x):g} {self.y.start:g}V{self.y.stop:g}"
        self.marks.append(Mark(path, f"line rule {style}"))


def timeline(title: str, steps: Array, amounts: Array, recorded: int, style: str) -> Chart:
    """Amounts over the whole recording, added up in equal stretches of steps."""
    width = max(math.ceil(recorded / 200), 1)
    totals = np.bincount(np.maximum(steps - 1, 0) // width, amounts)
    chart = Chart.around(title, (1080, 84), (0, recorded), (0, totals.max()), whole_y=True)
    chart.bars(np.minimum(np.arange(len(totals) + 1) * width, recorded), totals, style)
    chart.caption = f"by recorded step, {width:,} to a bar"
    return chart
