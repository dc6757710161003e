"""The three charts, each drawn from a command's JSON results. The same results give the same SVG."""

import io
import re
from collections.abc import Sequence
from itertools import cycle

import common
import libraries
import model
from common import Json

libraries.require("matplotlib")

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

OURS, INK, MUTED, GRID = "#0b62c4", "#1f2328", "#656d76", "#e4e7eb"
CURVE_COLOURS = [OURS, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4fbf", "#8c6d31"]
DPI = 72  # so that a pixel is a point

# Ticks for ratios, the roundest first.
RATIOS = (1, 2, 4, 8, 16, 32, 0.5, 0.25, 3, 1.5, 6, 0.75, 1.25, 2.5, 1.75, 1.1, 0.9)
# The directions in which a label may lie from its dot, the best first.
SIDES = [(1, 1), (1, -1), (-1, 1), (-1, -1), (1, 0), (-1, 0), (0, 1), (0, -1)]

matplotlib.rcdefaults()
matplotlib.rcParams.update(
    {
        "svg.fonttype": "none",  # text stays text, which is small and can be searched
        "svg.hashsalt": "s2alloc",  # or else the IDs are random
        "font.sans-serif": ["DejaVu Sans"],  # comes with matplotlib, so layout is alike everywhere
        "path.simplify_threshold": 0.3,
        "text.color": INK,
        "axes.edgecolor": MUTED,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.spines.right": False,
        "axes.spines.top": False,
        "grid.color": GRID,
        "xtick.bottom": False,
        "xtick.color": MUTED,
        "ytick.left": False,
        "ytick.color": MUTED,
    }
)


def is_ours(name: str) -> bool:
    return name.partition("@")[0] in common.PROFILES or "s2alloc" in name


def caption(name: str) -> str:
    if name.partition("@")[0] in common.PROFILES:
        return f"s2alloc {name}"
    full_names = {"hardened": "hardened_malloc", "hardened-light": "hardened_malloc light"}
    return full_names.get(name, name.rpartition("/")[2])


def new_figure(width: int, height: int, title: str, subtitle: str) -> Figure:
    figure = Figure(figsize=(width / DPI, height / DPI), dpi=DPI)
    figure.text(16 / width, 1 - 26 / height, title, size=14, weight="bold")
    figure.text(16 / width, 1 - 44 / height, subtitle, color=MUTED)
    figure.subplots_adjust(66 / width, 48 / height, 1 - 24 / width, 1 - 62 / height)
    return figure


def to_svg(figure: Figure) -> str:
    drawn = io.StringIO()
    metadata = {"Title": figure.texts[0].get_text(), "Date": None, "Creator": None}
    figure.savefig(drawn, format="svg", metadata=metadata)
    # Indentation, and digits beyond a hundredth of a point, are a third of the file.
    return re.sub(r"(?m)^ +| +$|(?<=\d\.\d\d)\d{3,4}\b", "", drawn.getvalue())


def set_ticks(axis: Axis, ticks: Sequence[float], unit: str = "") -> None:
    axis.set_major_locator(ticker.FixedLocator(ticks))
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(f"{{x:g}}{unit}")


def ratio_scale(axes: Axes, name: str, ratios: Sequence[float]) -> None:
    """Makes the x or y axis logarithmic around some ratios, with round ticks that do not crowd."""
    low, high = min(ratios) / 1.07, max(ratios) * 1.12
    axes.set(**{f"{name}scale": "log", f"{name}lim": (low, high)})
    least_step = (high / low) ** (1 / 12)
    ticks: list[float] = []
    for tick in RATIOS:
        if low <= tick <= high and all(max(tick / t, t / tick) > least_step for t in ticks):
            ticks.append(tick)
    set_ticks(axes.xaxis if name == "x" else axes.yaxis, sorted(ticks), "×")


def label(axes: Axes, name: str, point: tuple[float, float], taken: list[Bbox]) -> None:
    """Puts a dot's label where it covers the least of what is taken, and adds it to that."""
    colour = OURS if is_ours(name) else INK
    text = axes.annotate(caption(name), point, (0, 0), textcoords="offset points", color=colour)

    def place(side: tuple[int, int]) -> Bbox:
        across, up = side
        text.set_position((7 * across, (4 if across else 8) * up))
        text.set(ha=("right", "center", "left")[across + 1], va=("top", "center", "bottom")[up + 1])
        return text.get_window_extent()

    def badness(side: tuple[int, int]) -> tuple[bool, float]:
        box = place(side)
        overlaps = (Bbox.intersection(box, other) for other in taken)
        is_outside = box.x0 < axes.bbox.x0 or box.x1 > axes.bbox.x1
        return is_outside, sum(each.width * each.height for each in overlaps if each)

    taken.append(place(min(SIDES, key=badness)))


def scatter(axes: Axes, points: dict[str, tuple[list[float], list[float]]]) -> None:
    """A labelled dot for each allocator. A coordinate is [value, low, high]."""
    taken = []
    for name, ((x, left, right), (y, bottom, top)) in points.items():
        colour = OURS if is_ours(name) else MUTED
        axes.plot([left, right], [y, y], [x, x], [bottom, top], color=colour, linewidth=1)
        axes.plot(x, y, "o", color=colour, markersize=8, clip_on=False)
        taken.append(Bbox([axes.transData.transform((x, y))] * 2).padded(5))
    for name, (xs, ys) in points.items():
        label(axes, name, (xs[0], ys[0]), taken)


def means_of(compared: Json, group: str) -> Json:
    if group not in compared["means"]:
        common.fail(f"the comparison did not run {group}")
    return {name: found for name, found in compared["means"][group].items() if found}


def cost(compared: Json, group: str) -> str:
    means, base = means_of(compared, group), compared["against"]
    subtitle = f"Geometric means on {group}, with 95% intervals. Lower left is better."
    figure = new_figure(620, 380, "Time against memory", subtitle)
    axes = figure.add_subplot(xlabel=f"Time over {base}'s", ylabel=f"Peak memory over {base}'s")
    ratio_scale(axes, "x", [end for found in means.values() for end in found["time"]])
    ratio_scale(axes, "y", [end for found in means.values() for end in found["memory"]])
    scatter(axes, {name: (found["time"], found["memory"]) for name, found in means.items()})
    return to_svg(figure)


def protection(compared: Json, mistakes: Json, group: str) -> str:
    means, totals = means_of(compared, group), mistakes["totals"]
    names = [name for name in means if name in totals]
    if not names:
        common.fail("the two files have no allocator in common")
    cells = totals[names[0]]["of"]
    subtitle = f"{cells} cases of mistake and block size, chosen by us. Upper left is better."
    figure = new_figure(620, 380, "Mistakes caught against time taken", subtitle)
    x_title = f"Time on {group} over {compared['against']}'s (geometric mean, 95% interval)"
    axes = figure.add_subplot(xlabel=x_title, ylabel="Cases caught", ylim=(0, 100))
    ratio_scale(axes, "x", [end for name in names for end in means[name]["time"]])
    set_ticks(axes.yaxis, range(0, 101, 20), "%")
    shares = {name: 100 * totals[name]["caught"] / cells for name in names}
    scatter(axes, {name: (means[name]["time"], [shares[name]] * 3) for name in names})
    return to_svg(figure)


def curve(axes: Axes, shares: list[float], colour: str, dashes: str = "-") -> None:
    percents = [100 * share for share in shares]
    axes.plot(range(1, len(shares) + 1), percents, color=colour, linestyle=dashes)


def draw_thesis(axes: Axes, cell: Json, outcome: str, rounds: int) -> None:
    modelled = model.curves(cell["pointer"], cell["size"], cell["spray"], rounds)
    curve(axes, modelled[outcome], INK, "--")
    if (cell["size"], cell["spray"]) == (16, 1):
        percents = [100 * share for share in model.TABLE[cell["pointer"]][outcome]]
        axes.plot(model.TABLE_ROUNDS, percents, "o", color=INK, mfc="white", markersize=4)


def legend(figure: Figure, colours: dict[str, str]) -> None:
    lines = [Line2D([], [], color=colour, label=caption(name)) for name, colour in colours.items()]
    lines.append(Line2D([], [], color=INK, linestyle="--", label="S2Malloc's equations"))
    corner = (0.01, 1 - 48 / figure.bbox.height)
    figure.legend(handles=lines, ncols=4, loc="upper left", bbox_to_anchor=corner, frameon=False)


def stale_write(results: Json, case: str, size: int) -> str:
    """A row of panels for each spray: hit and stopped, for the same pointer and a fresh one."""
    cells = [cell for cell in results["cells"] if (cell["case"], cell["size"]) == (case, size)]
    if not cells:
        common.fail(f"the experiment did not run {case} at {size} bytes")
    trials, rounds = results["trials"], results["rounds"]
    sprays = sorted({cell["spray"] for cell in cells})
    colours = dict(zip(dict.fromkeys(cell["allocator"] for cell in cells), cycle(CURVE_COLOURS)))
    subtitle = f"Share of {trials} trials ended by each round."
    subtitle += " Circles: table 4.2 of the thesis." if size == 16 and 1 in sprays else ""
    title = f"Stale writes to {size}-byte objects" + ("" if case == "plain" else f" ({case})")
    top = 100 + len(colours) // 4 * 16
    height = top + 130 * len(sprays) + 40
    figure = new_figure(760, height, title, subtitle)
    figure.subplots_adjust(top=1 - top / height, hspace=0.15, wspace=0.12)
    legend(figure, colours)

    panels = [(pointer, outcome) for pointer in ("same", "fresh") for outcome in ("hit", "stopped")]
    grid = figure.subplots(len(sprays), len(panels), squeeze=False)
    for spray, row in zip(sprays, grid, strict=True):
        for (pointer, outcome), axes in zip(panels, row, strict=True):
            side = "No spraying" if spray == 1 else f"Spraying {spray}"
            axes.set(xscale="log", xlabel="Round", ylabel=side)
            axes.set(xlim=(1, max(2, rounds) * 1.1), ylim=(-2, 102))
            set_ticks(axes.xaxis, (1, 10, 100, 500, 10000))
            set_ticks(axes.yaxis, range(0, 101, 25), "%")
            axes.label_outer()
            if spray == sprays[0]:
                axes.set_title(f"{pointer.capitalize()} pointer: {outcome}", size=10, weight="bold")
            here = [cell for cell in cells if (cell["pointer"], cell["spray"]) == (pointer, spray)]
            for cell in here:
                shares = [count / trials for count in cell["by_round"][outcome]]
                curve(axes, shares, colours[cell["allocator"]])
            draw_thesis(axes, here[0], outcome, rounds)
    return to_svg(figure)
