// Paths as a flow diagram: a column for each event on from the origin, and ribbons as thick as their users.

import { h, svg } from "../lib/dom.js";
import { count, counted, percent } from "../lib/format.js";

/** @import { Paths } from "../lib/types.js" */

/** @typedef {{origin: string, end: string, length: number, backwards: boolean}} Shape */

/**
 * @typedef {object} Stop
 * @property {string} name
 * @property {"event" | "other" | "end"} kind
 * @property {number} users
 * @property {Map<Stop, number>} next
 * @property {number} top
 * @property {number} filled how far down the ribbons that arrive have got
 */

const MOST_STOPS = 6;
const LEAST_SHARE = 0.005;
const [WIDTH, BAR, GAP, LEAST_ROW, THICKNESS, LABEL] = [1100, 10, 10, 34, 210, 190];

/** @type {(name: string, kind: Stop["kind"]) => Stop} */
const stop = (name, kind) => ({ name, kind, users: 0, next: new Map(), top: 0, filled: 0 });

/** @type {(paths: Paths["paths"], shape: Shape) => Stop[][]} */
function columnsOf(paths, { origin, end, length, backwards }) {
  const start = { ...stop(origin, "event"), users: paths.reduce((sum, path) => sum + path.users, 0) };
  const columns = [[start]];
  let walkers = paths.map(({ events, users }) => ({
    events: backwards ? events.toReversed() : events,
    users,
    at: start,
  }));
  for (let depth = 0; depth < length && walkers.length; depth++) {
    const groups = Map.groupBy(walkers, (walker) => walker.events[depth]);
    const size = (/** @type {string} */ name) =>
      (groups.get(name) ?? []).reduce((sum, walker) => sum + walker.users, 0);
    const names = [...groups.keys()].filter((name) => name !== undefined).sort((a, b) => size(b) - size(a));
    const common = names.filter((name) => size(name) >= start.users * LEAST_SHARE);
    const named = new Map(common.slice(0, MOST_STOPS).map((name) => [name, stop(name, "event")]));
    const [other, ended] = [stop("other events", "other"), stop(end, "end")];
    for (const walker of walkers) {
      const event = walker.events[depth];
      const to = event === undefined ? ended : (named.get(event) ?? other);
      to.users += walker.users;
      walker.at.next.set(to, (walker.at.next.get(to) ?? 0) + walker.users);
      walker.at = to;
    }
    columns.push([...named.values(), other, ended].filter((one) => one.users));
    walkers = walkers.filter((walker) => walker.at !== ended);
  }
  return columns;
}

/** @type {(paths: Paths["paths"], shape: Shape) => HTMLElement} */
export function flowDiagram(paths, shape) {
  const columns = columnsOf(paths, shape);
  const total = columns[0]?.[0]?.users ?? 0;
  const thick = (/** @type {number} */ users) => (users / total) * THICKNESS;
  const pitch = (WIDTH - LABEL) / Math.max(2, columns.length - 1);
  const mirrored = (/** @type {number} */ x) => (shape.backwards ? WIDTH - x : x);
  let height = 0;
  for (const column of columns) {
    let y = 0;
    for (const one of column) {
      const room = Math.max(thick(one.users), LEAST_ROW);
      one.top = one.filled = y + (room - thick(one.users)) / 2;
      y += room + GAP;
    }
    height = Math.max(height, y);
  }

  /** @type {(from: Stop, depth: number) => SVGElement[]} */
  function ribbons(from, depth) {
    const [x0, x1] = [mirrored(depth * pitch + BAR), mirrored((depth + 1) * pitch)];
    let y = from.top;
    return [...from.next]
      .sort(([a], [b]) => a.top - b.top)
      .map(([to, users]) => {
        const [y0, y1, width, bend] = [y, to.filled, thick(users), (x0 + x1) / 2];
        y += width;
        to.filled += width;
        const upper = `M${x0},${y0} C${bend},${y0} ${bend},${y1} ${x1},${y1}`;
        const d = `${upper} v${width} C${bend},${y1 + width} ${bend},${y0 + width} ${x0},${y0 + width} Z`;
        const ends = shape.backwards ? [to.name, from.name] : [from.name, to.name];
        return svg(
          "path",
          { class: from.kind === "event" ? to.kind : from.kind, d },
          svg("title", {}, `${ends.join(" → ")}: ${counted(users, "users")}`),
        );
      });
  }

  /** @type {(one: Stop, depth: number) => SVGElement} */
  function marker({ name, kind, users, top }, depth) {
    const text = { x: mirrored(depth * pitch + BAR + 8), "text-anchor": shape.backwards ? "end" : "start" };
    const middle = top + thick(users) / 2;
    return svg(
      "g",
      { class: kind },
      svg("title", {}, name),
      svg("rect", {
        x: mirrored(depth * pitch + BAR / 2) - BAR / 2,
        y: top,
        width: BAR,
        height: Math.max(2, thick(users)),
        rx: 2,
      }),
      svg("text", { ...text, class: "name", y: middle - 2 }, name.length > 22 ? `${name.slice(0, 21)}…` : name),
      svg("text", { ...text, y: middle + 13 }, `${count(users)} · ${percent(users / total)}`),
    );
  }

  const drawing = svg(
    "svg",
    { class: "flow", viewBox: `0 0 ${WIDTH} ${height}` },
    columns.map((column, depth) => column.flatMap((one) => ribbons(one, depth))),
    columns.map((column, depth) => column.map((one) => marker(one, depth))),
  );
  return h(
    "div",
    { class: "scroll", tabindex: 0, role: "group", "aria-label": "Flow of users from event to event" },
    drawing,
  );
}
