"""The three charts, each drawn from a command's JSON results."""

from itertools import cycle

import common
import model
from common import Json
from svg import INK, MUTED, Axis, Canvas, Plot, ratio_axis

OURS = "#0b62c4"
CURVE_COLOURS = [OURS, "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a4fbf", "#8c6d31"]


def is_ours(name: str) -> bool:
    return name.partition("@")[0] in common.PROFILES or "s2alloc" in name


def caption(name: str) -> str:
    if name.partition("@")[0] in common.PROFILES:
        return f"s2alloc {name}"
    full_names = {"hardened": "hardened_malloc", "hardened-light": "hardened_malloc light"}
    return full_names.get(name, name.rpartition("/")[2])


def scatter(plot: Plot, points: dict[str, tuple[list[float], list[float]]]) -> None:
    """A labelled dot for each allocator. A coordinate is [value, low, high]."""
    marks = []
    for name, ((x, left, right), (y, bottom, top)) in points.items():
        colour = OURS if is_ours(name) else MUTED
        plot.canvas.line([plot.at(left, y), plot.at(right, y)], colour)
        plot.canvas.line([plot.at(x, bottom), plot.at(x, top)], colour)
        plot.canvas.dot(plot.at(x, y), colour)
        marks.append((plot.at(x, y), caption(name), OURS if is_ours(name) else INK))
    plot.label(marks)


def means_of(compared: Json, group: str) -> Json:
    if group not in compared["means"]:
        common.fail(f"the comparison did not run {group}")
    return {name: found for name, found in compared["means"][group].items() if found}


def cost(compared: Json, group: str) -> str:
    means, base = means_of(compared, group), compared["against"]
    subtitle = f"Geometric means on {group}, with 95% intervals. Lower left is better."
    canvas = Canvas(760, 460, "Time against memory", subtitle)
    plot = Plot(
        canvas,
        ratio_axis([end for found in means.values() for end in found["time"]], 76, 730),
        ratio_axis([end for found in means.values() for end in found["memory"]], 406, 70),
    )
    plot.frame(f"Time over {base}'s", f"Peak memory over {base}'s")
    scatter(plot, {name: (found["time"], found["memory"]) for name, found in means.items()})
    return canvas.finish()


def protection(compared: Json, mistakes: Json, group: str) -> str:
    means, totals = means_of(compared, group), mistakes["totals"]
    names = [name for name in means if name in totals]
    if not names:
        common.fail("the two files have no allocator in common")
    cells = totals[names[0]]["of"]
    subtitle = f"{cells} cases of mistake and block size, chosen by us. Upper left is better."
    canvas = Canvas(760, 460, "Mistakes caught against time taken", subtitle)
    plot = Plot(
        canvas,
        ratio_axis([end for name in names for end in means[name]["time"]], 76, 730),
        Axis(0, 100, 406, 70, range(0, 101, 20), "%"),
    )
    x_title = f"Time on {group} over {compared['against']}'s (geometric mean, 95% interval)"
    plot.frame(x_title, "Cases caught")
    shares = {name: 100 * totals[name]["caught"] / cells for name in names}
    scatter(plot, {name: (means[name]["time"], [shares[name]] * 3) for name in names})
    return canvas.finish()


def curve(plot: Plot, shares: list[float], colour: str, dashed: bool = False) -> None:
    """Draws shares by round, leaving out the points that are too close to see."""
    points = [plot.at(1, 100 * shares[0])]
    for round_, share in enumerate(shares[1:], 2):
        point = plot.at(round_, 100 * share)
        if point[0] - points[-1][0] >= 2 or round_ == len(shares):
            points.append(point)
    plot.canvas.line(points, colour, 1.5 if dashed else 2, dashed)


def draw_thesis(plot: Plot, cell: Json, outcome: str, rounds: int) -> None:
    modelled = model.curves(cell["pointer"], cell["size"], cell["spray"], rounds)
    curve(plot, modelled[outcome], INK, dashed=True)
    if (cell["size"], cell["spray"]) == (16, 1):
        for round_, share in zip(model.TABLE_ROUNDS, model.TABLE[cell["pointer"]][outcome]):
            if round_ <= rounds:
                plot.canvas.dot(plot.at(round_, 100 * share), INK, 2.5, hollow=True)


def legend(canvas: Canvas, colours: dict[str, str]) -> None:
    entries = [(caption(name), colour) for name, colour in colours.items()]
    for index, (words, colour) in enumerate([*entries, ("S2Malloc's equations", INK)]):
        x, y = 20 + index % 4 * 230, 74 + index // 4 * 18
        canvas.line([(x, y - 4), (x + 22, y - 4)], colour, 2, dashed=colour == INK)
        canvas.text((x + 28, y), words)


def stale_write(results: Json, case: str, size: int) -> str:
    """A row of panels for each spray: hit and stopped, for the same pointer and a fresh one."""
    cells = [cell for cell in results["cells"] if (cell["case"], cell["size"]) == (case, size)]
    if not cells:
        common.fail(f"the experiment did not run {case} at {size} bytes")
    trials, rounds = results["trials"], results["rounds"]
    sprays = sorted({cell["spray"] for cell in cells})
    colours = dict(zip(dict.fromkeys(cell["allocator"] for cell in cells), cycle(CURVE_COLOURS)))
    top = 116 + len(colours) // 4 * 18
    subtitle = f"Share of {trials} trials ended by each round."
    subtitle += " Circles: table 4.2 of the thesis." if size == 16 and 1 in sprays else ""
    title = f"Stale writes to {size}-byte objects" + ("" if case == "plain" else f" ({case})")
    canvas = Canvas(960, top + 170 * len(sprays) + 14, title, subtitle)
    legend(canvas, colours)

    panels = [(pointer, outcome) for pointer in ("same", "fresh") for outcome in ("hit", "stopped")]
    ticks = [tick for tick in (1, 10, 100, 500, 10000) if tick <= rounds]
    for row, spray in enumerate(sprays):
        for column, (pointer, outcome) in enumerate(panels):
            left, upper = 76 + 224 * column, top + 170 * row
            plot = Plot(
                canvas,
                Axis(1, max(2, rounds), left, left + 178, ticks, log=True),
                Axis(0, 100, upper + 134, upper, range(0, 101, 25), "%"),
            )
            side = "No spraying" if spray == 1 else f"Spraying {spray}"
            plot.frame("Round" if spray == sprays[-1] else "", "" if column else side)
            if row == 0:
                heading = f"{pointer.capitalize()} pointer: {outcome}"
                canvas.text((left + 89, upper - 12), heading, anchor="middle", bold=True)
            here = [cell for cell in cells if (cell["pointer"], cell["spray"]) == (pointer, spray)]
            for cell in here:
                shares = [count / trials for count in cell["by_round"][outcome]]
                curve(plot, shares, colours[cell["allocator"]])
            draw_thesis(plot, here[0], outcome, rounds)
    return canvas.finish()
