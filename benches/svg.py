"""Just enough SVG for scatter plots and curves."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

Point = tuple[float, float]

INK, MUTED, GRID = "#1f2328", "#656d76", "#e4e7eb"


class Canvas:
    """A picture with its own white ground, so that it reads on dark pages too."""

    def __init__(self, width: int, height: int, title: str, subtitle: str) -> None:
        opening = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
            f' viewBox="0 0 {width} {height}" role="img"'
            ' font-family="Helvetica, Arial, DejaVu Sans, sans-serif">'
        )
        self.parts = [
            opening,
            f"<title>{escape(title)}</title>",
            f'<rect width="{width}" height="{height}" fill="white"/>',
        ]
        self.text((20, 30), title, size=17, bold=True)
        self.text((20, 50), subtitle, colour=MUTED)

    def text(
        self,
        at: Point,
        words: str,
        *,
        size: int = 12,
        colour: str = INK,
        anchor: str = "start",
        bold: bool = False,
        upright: bool = False,
    ) -> None:
        x, y = at
        style = ' font-weight="bold"' if bold else ""
        style += f' transform="rotate(-90 {x:.1f} {y:.1f})"' if upright else ""
        self.parts.append(
            f'<text x="{x:.1f}" y="{y:.1f}" font-size="{size}" fill="{colour}"'
            f' text-anchor="{anchor}"{style}>{escape(words)}</text>'
        )

    def line(
        self, points: Sequence[Point], colour: str, width: float = 1, dashed: bool = False
    ) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        dashes = ' stroke-dasharray="5 3"' if dashed else ""
        self.parts.append(
            f'<polyline points="{path}" fill="none" stroke="{colour}"'
            f' stroke-width="{width}"{dashes}/>'
        )

    def dot(self, at: Point, colour: str, radius: float = 5, hollow: bool = False) -> None:
        self.parts.append(
            f'<circle cx="{at[0]:.1f}" cy="{at[1]:.1f}" r="{radius}" stroke="{colour}"'
            f' stroke-width="1.5" fill="{"white" if hollow else colour}"/>'
        )

    def finish(self) -> str:
        return "\n".join([*self.parts, "</svg>\n"])


@dataclass
class Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float
    ticks: Sequence[float]
    unit: str = ""
    log: bool = False

    def pixel(self, value: float) -> float:
        scale = math.log if self.log else float
        share = (scale(value) - scale(self.low)) / (scale(self.high) - scale(self.low))
        return self.start + share * (self.end - self.start)


def ratio_axis(values: Sequence[float], start: float, end: float) -> Axis:
    """A logarithmic axis around some ratios, with round ticks that do not crowd."""
    low, high = min(values) / 1.07, max(values) * 1.12
    axis = Axis(low, high, start, end, [], "×", log=True)
    ticks: list[float] = []
    for tick in (1, 2, 4, 8, 16, 32, 0.5, 0.25, 3, 1.5, 6, 0.75, 1.25, 2.5, 1.75, 1.1, 0.9):
        apart = all(abs(axis.pixel(tick) - axis.pixel(other)) > 44 for other in ticks)
        if low <= tick <= high and apart:
            ticks.append(tick)
    axis.ticks = ticks
    return axis


@dataclass
class Plot:
    canvas: Canvas
    x: Axis
    y: Axis

    def at(self, x: float, y: float) -> Point:
        return self.x.pixel(x), self.y.pixel(y)

    def frame(self, x_title: str, y_title: str) -> None:
        canvas, x, y = self.canvas, self.x, self.y
        for tick in x.ticks:
            canvas.line([self.at(tick, y.low), self.at(tick, y.high)], GRID)
            below = (x.pixel(tick), y.start + 16)
            canvas.text(below, f"{tick:g}{x.unit}", size=11, colour=MUTED, anchor="middle")
        for tick in y.ticks:
            canvas.line([self.at(x.low, tick), self.at(x.high, tick)], GRID)
            beside = (x.start - 6, y.pixel(tick) + 4)
            canvas.text(beside, f"{tick:g}{y.unit}", size=11, colour=MUTED, anchor="end")
        canvas.line([(x.start, y.end), (x.start, y.start), (x.end, y.start)], MUTED)
        if x_title:
            canvas.text(((x.start + x.end) / 2, y.start + 36), x_title, anchor="middle")
        if y_title:
            middle = (x.start - 48, (y.start + y.end) / 2)
            canvas.text(middle, y_title, anchor="middle", upright=True)

    def label(self, marks: Sequence[tuple[Point, str, str]]) -> None:
        """Puts each (point, words, colour) where it covers the least of the others."""
        taken = [(x - 7, y - 7, x + 7, y + 7) for (x, y), _, _ in marks]

        def cost(box: tuple[float, float, float, float]) -> float:
            outside = max(0, self.x.start - box[0]) + max(0, box[2] - self.x.end - 20)
            return 20 * outside + sum(
                max(0, min(box[2], other[2]) - max(box[0], other[0]))
                * max(0, min(box[3], other[3]) - max(box[1], other[1]))
                for other in taken
            )

        for (x, y), words, colour in marks:
            width = 6.9 * len(words)
            right, left, centre = x + 8, x - 8 - width, x - width / 2
            corners = [(right, y - 18), (right, y + 4), (left, y - 18), (left, y + 4)]
            corners += [(right, y - 7), (left, y - 7), (centre, y - 23), (centre, y + 9)]
            box = min(((a, b, a + width, b + 14) for a, b in corners), key=cost)
            taken.append(box)
            anchor, at = {right: ("start", box[0]), left: ("end", box[2])}.get(
                box[0], ("middle", x)
            )
            self.canvas.text((at, box[3] - 3), words, colour=colour, anchor=anchor)
