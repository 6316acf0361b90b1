"""Charts of size against quality, for a terminal and as SVG. Points are numbered like the table's rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from stoker.cli.output.columns import printable

_COLUMNS, _ROWS_A_TICK = 60, 3
_LEFT, _RIGHT, _TOP, _BOTTOM, _PANEL = 70, 570, 45, 325, 385  # pixels
_LEGEND_LINE = 20
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#b07c00", "#3a97cc", "#333333")


@dataclass(frozen=True)
class Point:
    name: str
    megabytes: float
    value: float
    error: float


@dataclass(frozen=True)
class Chart:
    title: str
    points: list[Point]


class Axis:
    """From one round number to another. Nothing that it shows is negative."""

    def __init__(self, values: Sequence[float]) -> None:
        low, high = max(min(values), 0), max(values)
        rough = ((high - low) or high or 1) / 5
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
        first = math.floor(low / step)
        self.ticks = [index * step for index in range(first, max(math.ceil(high / step), first + 1) + 1)]

    def place(self, value: float, start: float, stop: float) -> float:
        return start + (stop - start) * max(value - self.ticks[0], 0) / (self.ticks[-1] - self.ticks[0])


def text_lines(chart: Chart) -> Iterator[str]:
    sizes, values = Axis([p.megabytes for p in chart.points]), Axis([p.value for p in chart.points])
    height = _ROWS_A_TICK * (len(values.ticks) - 1)
    marks: dict[int, dict[int, str]] = {row: {} for row in range(height + 1)}
    for number, point in enumerate(chart.points, 1):
        row = marks[round(values.place(point.value, height, 0))]
        column = round(sizes.place(point.megabytes, 0, _COLUMNS))
        row[column] = f"{row[column]},{number}" if column in row else str(number)
    labels = {_ROWS_A_TICK * place: f"{tick:,g}" for place, tick in enumerate(reversed(values.ticks))}
    margin = max(map(len, labels.values()))
    yield f"\n{chart.title}"
    for place, row in marks.items():
        yield f"{labels.get(place, ''):>{margin}} {'+' if place in labels else '|'}{_spread(row)}"
    ticks = {round(sizes.place(tick, 0, _COLUMNS)): f"{tick:,g}" for tick in sizes.ticks}
    yield " " * (margin + 2) + "".join("+" if column in ticks else "-" for column in range(_COLUMNS + 1))
    yield f"{' ' * (margin + 2)}{_spread(ticks)} MB"


def _spread(marks: dict[int, str]) -> str:
    """Each at its column, or just after the one that reaches it."""
    line = ""
    for column, mark in sorted(marks.items()):
        line = (line + " " * bool(line)).ljust(column) + mark
    return line


def svg(charts: Sequence[Chart]) -> bytes:
    names = [printable(point.name) for point in charts[0].points]
    width = _RIGHT + 80 + max(sum(8 if letter.isascii() else 14 for letter in name) for name in names)
    height = max(_PANEL * len(charts), _TOP + _LEGEND_LINE * (len(names) + 1))
    page = Element("svg", xmlns="http://www.w3.org/2000/svg", viewBox=f"0 0 {width} {height}")
    page.attrib |= {
        "width": str(width),
        "height": str(height),
        "font-family": "sans-serif",
        "font-size": "13",
    }
    _add(page, "rect", width=width, height=height, fill="white")
    for place, chart in enumerate(charts):
        _draw(_add(page, "g", transform=f"translate(0 {_PANEL * place})"), chart)
    for place, name in enumerate(names):
        y = _TOP + 5 + _LEGEND_LINE * place
        _add(
            page,
            "text",
            str(place + 1),
            x=_RIGHT + 45,
            y=y,
            text_anchor="end",
            font_weight="bold",
            fill=_colour(place),
        )
        _add(page, "text", name, x=_RIGHT + 53, y=y)
    return bytes(tostring(page, "utf-8", xml_declaration=True))


def _draw(panel: Element, chart: Chart) -> None:
    sizes = Axis([point.megabytes for point in chart.points])
    values = Axis([point.value + sign * point.error for point in chart.points for sign in (-1, 1)])
    _add(panel, "text", chart.title, x=_LEFT, y=_TOP - 22, font_weight="bold")
    _add(panel, "text", "Size, MB", x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 42, text_anchor="middle")
    for tick in sizes.ticks:
        x = sizes.place(tick, _LEFT, _RIGHT)
        _add(panel, "line", x1=x, x2=x, y1=_TOP, y2=_BOTTOM, stroke="#dddddd")
        _add(panel, "text", f"{tick:,g}", x=x, y=_BOTTOM + 22, text_anchor="middle")
    for tick in values.ticks:
        y = values.place(tick, _BOTTOM, _TOP)
        _add(panel, "line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y, stroke="#dddddd")
        _add(panel, "text", f"{tick:,g}", x=_LEFT - 10, y=y + 4, text_anchor="end")
    numbers: list[tuple[float, float]] = []
    for place, point in enumerate(chart.points):
        x = sizes.place(point.megabytes, _LEFT, _RIGHT)
        low, y, high = (values.place(point.value + sign * point.error, _BOTTOM, _TOP) for sign in (-1, 0, 1))
        _add(panel, "line", x1=x, x2=x, y1=low, y2=high, stroke=_colour(place))
        _add(_add(panel, "circle", cx=x, cy=y, r=4, fill=_colour(place)), "title", printable(point.name))
        x += 6
        while any(abs(x - other_x) < 14 and abs(y - other_y) < 12 for other_x, other_y in numbers):
            x += 2
        numbers.append((x, y))
        _add(panel, "text", str(place + 1), x=x, y=y - 4, font_weight="bold", fill=_colour(place))


def _colour(place: int) -> str:
    return _COLOURS[place % len(_COLOURS)]


def _add(parent: Element, tag: str, text: str | None = None, **attributes: str | float) -> Element:
    written = {
        name.replace("_", "-"): value if isinstance(value, str) else f"{value:.1f}"
        for name, value in attributes.items()
    }
    element = SubElement(parent, tag, written)
    element.text = text
    return element
