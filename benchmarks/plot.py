"""Charts as SVG, with no plotting library."""

import math
from html import escape

WIDTH, HEIGHT, MARGIN = 640, 300, 48


def line_chart(points: list[tuple[float, float]], x_label: str, y_label: str) -> str:
    """Each value holds until the next, as a served model does. The x axis starts at 0."""
    right = max(1, math.ceil(max(x for x, _ in points)))
    low, high = math.floor(min(y for _, y in points)) - 1, math.ceil(max(y for _, y in points)) + 1

    def across(x: float) -> float:
        return round(MARGIN + x / right * (WIDTH - 1.5 * MARGIN), 1)

    def down(y: float) -> float:
        return round(HEIGHT - MARGIN - (y - low) / (high - low) * (HEIGHT - 1.5 * MARGIN), 1)

    def text(x: float, y: float, words: object) -> str:
        return f'<text x="{x}" y="{y}" text-anchor="middle">{escape(str(words))}</text>'

    parts = [f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>']
    for y in range(low, high + 1, math.ceil((high - low) / 10)):
        parts += [f'<path d="M{MARGIN} {down(y)}H{across(right)}" stroke="#ddd"/>', text(MARGIN - 14, down(y) + 4, y)]
    parts += [text(across(x), HEIGHT - MARGIN + 16, x) for x in range(0, right + 1, math.ceil(right / 10))]
    parts += [text(WIDTH / 2, HEIGHT - 10, x_label), text(MARGIN - 14, 14, y_label)]
    steps = "".join(f"H{across(x)}V{down(y)}" for x, y in points[1:])
    parts.append(f'<path d="M{across(points[0][0])} {down(points[0][1])}{steps}" fill="none" stroke="#1f5fa8"/>')
    parts += [f'<circle cx="{across(x)}" cy="{down(y)}" r="3" fill="#1f5fa8"/>' for x, y in points[:-1]]
    size = f'viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
