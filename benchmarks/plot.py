"""Charts as SVG, with no plotting library."""

import math
from html import escape

WIDTH, HEIGHT, MARGIN = 640, 300, 48
COLOURS = ["#1f5fa8", "#b5451b", "#2e7d32", "#6a3d9a", "#555"]


def text(x: float, y: float, words: object, colour: str = "black") -> str:
    return f'<text x="{x}" y="{round(y, 1)}" text-anchor="middle" fill="{colour}">{escape(str(words))}</text>'


class Chart:
    def __init__(self, left: float, right: float, heights: list[float]) -> None:
        self.left, self.right = left, right
        self.low, self.high = math.floor(min(heights)) - 1, math.ceil(max(heights)) + 1

    def across(self, x: float) -> float:
        return round(MARGIN + (x - self.left) / (self.right - self.left) * (WIDTH - 1.5 * MARGIN), 1)

    def down(self, y: float) -> float:
        return round(HEIGHT - MARGIN - (y - self.low) / (self.high - self.low) * (HEIGHT - 1.5 * MARGIN), 1)

    def dot(self, x: float, y: float, colour: str) -> str:
        return f'<circle cx="{self.across(x)}" cy="{self.down(y)}" r="3" fill="{colour}"/>'

    def svg(self, ticks: dict[float, object], x_label: str, y_label: str, marks: list[str]) -> str:
        parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
        for y in range(self.low, self.high + 1, math.ceil((self.high - self.low) / 10)):
            parts.append(f'<path d="M{MARGIN} {self.down(y)}H{self.across(self.right)}" stroke="#ddd"/>')
            parts.append(text(MARGIN - 14, self.down(y) + 4, y))
        parts += [text(self.across(x), HEIGHT - MARGIN + 16, words) for x, words in ticks.items()]
        parts += [text(WIDTH / 2, HEIGHT - 10, x_label), text(MARGIN - 14, 14, y_label), *marks]
        size = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="12"'
        return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def line_chart(points: list[tuple[float, float]], x_label: str, y_label: str) -> str:
    """Each value holds until the next, as a served model does. The x axis starts at 0."""
    right = max(1, math.ceil(max(x for x, _ in points)))
    chart = Chart(0, right, [y for _, y in points])
    start = f"M{chart.across(points[0][0])} {chart.down(points[0][1])}"
    steps = "".join(f"H{chart.across(x)}V{chart.down(y)}" for x, y in points[1:])
    marks = [f'<path d="{start}{steps}" fill="none" stroke="{COLOURS[0]}"/>']
    marks += [chart.dot(x, y, COLOURS[0]) for x, y in points[:-1]]
    return chart.svg({x: x for x in range(0, right + 1, math.ceil(right / 10))}, x_label, y_label, marks)


def speed_chart(series: dict[str, list[tuple[float, float, str]]], x_label: str, y_label: str) -> str:
    """Named points, joined in their order, over a logarithmic x axis."""
    places = [(math.log10(x), y) for points in series.values() for x, y, _ in points]
    left, right = min(x for x, _ in places) - 0.3, max(x for x, _ in places) + 0.3
    chart, marks = Chart(left, right, [y for _, y in places]), []
    for number, (title, points) in enumerate(series.items()):
        colour, placed = COLOURS[number % len(COLOURS)], [(math.log10(x), y, name) for x, y, name in points]
        line = "L".join(f"{chart.across(x)} {chart.down(y)}" for x, y, _ in placed)
        marks += [
            f'<path d="M{line}" fill="none" stroke="{colour}" opacity="0.4"/>',
            text(150 + 100 * number, 14, title, colour),
        ]
        for x, y, name in placed:
            marks += [chart.dot(x, y, colour), text(chart.across(x), chart.down(y) - 8, name, colour)]
    rounded = [digit * 10**power for power in range(9) for digit in (1, 2, 5)]
    ticks: dict[float, object] = {math.log10(x): f"{x:,}" for x in rounded if left <= math.log10(x) <= right}
    return chart.svg(ticks, x_label, y_label, marks)
