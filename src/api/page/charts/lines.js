// A line chart that follows its size, with a cursor for pointer and arrow keys.

import { fill, h, svg } from "../lib/dom.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} color
 * @property {(number | null)[]} values
 * @property {string[]} [notes] shown beside each value under the cursor
 * @property {"area" | "dotted"} [look]
 * @property {number} [openFrom] values from here on may still rise, and are drawn dashed
 */

/**
 * @typedef {object} Lines
 * @property {string[]} ticks the axis label of each point
 * @property {string[]} titles each point's name under the cursor
 * @property {Series[]} series
 * @property {(value: number) => string} axis
 * @property {(value: number) => string} format
 * @property {number} [leastTop] the axis reaches at least this far
 * @property {{first: number, last: number, name: string, kind: "open" | "dip"}[]} [bands]
 */

const MARGIN = { top: 10, right: 10, bottom: 24, left: 42 };

/** @param {number} at */
export const seriesColor = (at) => `var(--series-${at % 6})`;

/** @param {string} label */
export function lineChart(label) {
  const canvas = svg("svg", { "aria-hidden": "true" });
  const cursor = svg("g");
  const tip = h("div", { class: "tip", role: "status" });
  const plot = h(
    "div",
    { class: "plot", tabindex: 0, role: "group", "aria-label": `${label}. Arrow keys read its values.` },
    canvas,
    tip,
  );
  const legend = h("ul", { class: "legend" });
  /** @type {Lines | undefined} */
  let lines;
  /** @type {number | null} */
  let pointed = null;
  let [width, height] = [0, 0];

  function draw() {
    if (!lines || !width) return;
    const scale = scales(lines, width, height);
    fill(
      canvas,
      bands(lines, scale),
      axes(lines, scale),
      lines.series.map((one) => trace(one, scale)).reverse(),
      cursor,
    );
    point(pointed);
  }

  /** @param {number | null} index */
  function point(index) {
    if (!lines) return;
    pointed = index === null ? null : Math.max(0, Math.min(lines.ticks.length - 1, Math.round(index)));
    tip.hidden = pointed === null;
    if (pointed === null) return fill(cursor);
    const [at, { x, y }, { format }] = [pointed, scales(lines, width, height), lines];
    const hits = lines.series.flatMap((one) =>
      typeof one.values[at] === "number" ? [{ ...one, value: one.values[at] }] : [],
    );
    fill(
      cursor,
      svg("line", { class: "cursor", x1: x(at), x2: x(at), y1: MARGIN.top, y2: y(0) }),
      hits.map(({ value, color }) =>
        svg("circle", { class: "dot", cx: x(at), cy: y(value), r: 4.5, style: { color } }),
      ),
    );
    const rows = hits.map((hit) =>
      h(
        "div",
        {},
        swatch(hit),
        h("span", {}, hit.name),
        h("b", {}, format(hit.value)),
        h("small", {}, hit.notes?.[at]),
      ),
    );
    fill(tip, h("strong", {}, lines.titles[at]), rows);
    const left = x(at) > width / 2 ? x(at) - tip.offsetWidth - 12 : x(at) + 12;
    tip.style.left = `${Math.max(0, Math.min(left, width - tip.offsetWidth))}px`;
  }

  /** @param {PointerEvent} event */
  function follow(event) {
    if (lines) point(scales(lines, width, height).indexAt(event.clientX - plot.getBoundingClientRect().left));
  }

  plot.addEventListener("pointerdown", follow);
  plot.addEventListener("pointermove", follow);
  plot.addEventListener("pointerleave", (event) => {
    // A finger leaves as soon as it has tapped. Its values stay until something else is tapped.
    if (event.pointerType !== "touch") point(null);
  });
  plot.addEventListener("blur", () => point(null));
  plot.addEventListener("keydown", (event) => {
    const to = {
      ArrowLeft: (pointed ?? Infinity) - 1,
      ArrowRight: (pointed ?? -1) + 1,
      Home: 0,
      End: Infinity,
      Escape: null,
    }[event.key];
    if (to === undefined) return;
    event.preventDefault();
    point(to);
  });
  new ResizeObserver(() => {
    [width, height] = [plot.clientWidth, plot.clientHeight];
    draw();
  }).observe(plot);

  return {
    element: h("figure", { class: "lines" }, plot, legend),
    /** @param {Lines} next */
    show(next) {
      lines = next;
      const named = [...new Map(next.bands?.map((band) => [band.kind, band.name]))];
      fill(
        legend,
        next.series.map((one) => h("li", {}, swatch(one), one.name)),
        named.map(([kind, name]) => h("li", {}, h("i", { class: `swatch band ${kind}` }), name)),
      );
      draw();
    },
  };
}

/** @param {Pick<Series, "color" | "look">} series */
export const swatch = ({ color, look }) => h("i", { class: `swatch ${look ?? ""}`, style: { color } });

/**
 * @typedef {object} Scales
 * @property {(at: number) => number} x
 * @property {(value: number) => number} y
 * @property {(x: number) => number} indexAt
 * @property {number[]} levels the values that get a grid line
 * @property {number} pitch the distance between two points
 */

/** @type {(lines: Lines, width: number, height: number) => Scales} */
function scales({ series, ticks, leastTop = 0 }, width, height) {
  const highest = Math.max(leastTop, ...series.flatMap((one) => one.values.map((value) => value ?? 0))) || 1;
  const rough = highest / (height > 180 ? 5 : 3);
  const magnitude = 10 ** Math.floor(Math.log10(rough));
  const step = magnitude * ([1, 2, 5].find((factor) => factor * magnitude >= rough) ?? 10);
  const steps = Math.ceil(highest / step - 1e-9);
  const pitch = (width - MARGIN.left - MARGIN.right) / ticks.length;
  const floor = height - MARGIN.bottom;
  return {
    pitch,
    levels: Array.from({ length: steps + 1 }, (_, at) => at * step),
    x: (at) => MARGIN.left + (at + 0.5) * pitch,
    y: (value) => floor - (value / (steps * step)) * (floor - MARGIN.top),
    indexAt: (x) => (x - MARGIN.left) / pitch - 0.5,
  };
}

/** @type {(lines: Lines, scale: Scales) => SVGElement[]} */
function axes({ ticks, axis }, { x, y, levels, pitch }) {
  const least = Math.ceil(58 / pitch);
  const stride = [1, 2, 3, 4, 6, 7, 14].find((round) => round >= least) ?? least;
  const fits = (/** @type {number} */ at) => at % stride === 0 && (at === 0 || x(ticks.length) - x(at) > 14);
  return [
    ...levels.flatMap((level) => [
      svg("line", { class: "grid", x1: x(-0.5), x2: x(ticks.length - 0.5), y1: y(level), y2: y(level) }),
      svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, axis(level)),
    ]),
    ...ticks.flatMap((tick, at) =>
      fits(at) ? [svg("text", { x: x(at), y: y(0) + 18, "text-anchor": "middle" }, tick)] : [],
    ),
  ];
}

/** @type {(lines: Lines, scale: Scales) => SVGElement[]} */
function bands({ bands = [] }, { x, y, pitch }) {
  const size = { y: MARGIN.top, height: y(0) - MARGIN.top };
  return bands.map(({ first, last, kind }) =>
    svg("rect", { class: `band ${kind}`, x: x(first - 0.5), width: (last - first + 1) * pitch, ...size }),
  );
}

/** @type {(series: Series, scale: Scales) => SVGElement} */
function trace({ values, color, look, openFrom = Infinity }, { x, y, pitch }) {
  const points = values.flatMap((value, at) => (value === null ? [] : [{ at, cx: x(at), cy: y(value) }]));
  const path = (/** @type {typeof points} */ some) => some.map(({ cx, cy }) => `${cx},${cy}`).join(" ");
  const closed = points.filter(({ at }) => at < openFrom);
  const open = points.slice(Math.max(0, closed.length - 1));
  const dotted =
    look === "dotted"
      ? []
      : pitch > 30 && look === "area"
        ? points
        : points.slice(points.length > 1 ? points.length : 0);
  return svg(
    "g",
    { class: `trace ${look ?? ""}`, style: { color } },
    look === "area" &&
      points.length > 1 &&
      svg("polygon", { points: `${points[0]?.cx},${y(0)} ${path(points)} ${points.at(-1)?.cx},${y(0)}` }),
    svg("polyline", { points: path(closed) }),
    svg("polyline", { class: "open", points: path(open) }),
    dotted.map(({ cx, cy }) => svg("circle", { class: "dot", cx, cy, r: 3.5 })),
  );
}
