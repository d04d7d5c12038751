// Plots in SVG: lines of percentages, and bars of counts.

import { element, fill, hueOf } from "./dom.js";

const [LEFT, TOP, BOTTOM, HEIGHT] = [42, 12, 220, 250];
const LABEL_WIDTH = 44;
const MOST_DOTS = 40;

const svg = (tag, ...rest) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), ...rest);

/** Each series has a `name`, and for each label a point or null. A point has `value`, and maybe `low`, `high` and `note`. */
export function plot(title, width, labels, allSeries) {
  // Numbered first, so that each keeps its colour whichever others are absent.
  const series = allSeries.map((one, number) => ({ ...one, number })).filter(({ points }) => points.some(Boolean));
  const lows = series.flatMap(({ points }) => points.filter(Boolean).map(({ low, value }) => low ?? value));
  const floor = Math.min(80, 20 * Math.floor(Math.min(...lows) / 20));
  const x = (at) => LEFT + ((at + 0.5) * (width - LEFT)) / labels.length;
  const y = (percent) => BOTTOM - ((percent - floor) * (BOTTOM - TOP)) / (100 - floor);

  const grid = [0, 1, 2, 3, 4].map((step) => {
    const percent = floor + (step * (100 - floor)) / 4;
    const line = svg("line", { class: "grid", x1: LEFT, x2: width, y1: y(percent), y2: y(percent) });
    return [line, svg("text", { x: LEFT - 8, y: y(percent) + 4, "text-anchor": "end" }, `${percent}%`)];
  });
  const every = Math.ceil((labels.length * LABEL_WIDTH) / (width - LEFT));
  const axis = labels.map((label, at) =>
    (labels.length - 1 - at) % every ? null : svg("text", { x: x(at), y: BOTTOM + 22, "text-anchor": "middle" }, label),
  );
  const draw = ({ name, points, number }) => {
    const placed = points.flatMap((point, at) => (point ? [{ ...point, at }] : []));
    const line = svg("polyline", { points: placed.map(({ at, value }) => `${x(at)},${y(value)}`).join(" ") });
    const dots = placed.map(({ at, value, low, high, note }) => {
      const tip = svg("title", {}, `${labels[at]}: ${name}, ${value.toFixed(1)}%${note ? ` (${note})` : ""}`);
      const interval = low == null ? null : svg("line", { class: "interval", x1: x(at), x2: x(at), y1: y(low), y2: y(high) });
      return [interval, svg("circle", { cx: x(at), cy: y(value), r: labels.length > MOST_DOTS ? 1 : 4 }, tip)];
    });
    return svg("g", { class: `series-${number}` }, line, dots);
  };
  const frame = { class: "plot", viewBox: `0 0 ${width} ${HEIGHT}`, role: "img", "aria-label": title };
  const legend = series.map(({ name, number }) => element("li", { class: `series-${number}` }, name));
  return [svg("svg", frame, grid, axis, series.map(draw)), element("ul", { class: "legend" }, legend)];
}

/** `when` names the time of each count, by its place. */
export function bars(title, type, counts, when) {
  const [most, steps] = [Math.max(...counts), Math.max(counts.length, 12)];
  const bar = (count, at) => {
    const height = Math.max(count / most, 0.03);
    return svg("rect", { x: at + 0.1, y: 1 - height, width: 0.8, height }, svg("title", {}, `${when(at)}: ${count}`));
  };
  const frame = { class: "sparks", "--hue": hueOf(type), viewBox: `0 0 ${steps} 1`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  return svg("svg", frame, counts.map(bar));
}
