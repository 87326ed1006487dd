// Segments side by side, with those marked that differ from the rest by more than chance.

import { seriesColor, swatch } from "../../charts/lines.js";
import { h } from "../../lib/dom.js";
import { count, eventName, percent, ratio } from "../../lib/format.js";
import { isSignificant, without, zScore } from "../../lib/stats.js";
import { row, table } from "../../widgets/panel.js";
import { MOST_LINES, trialOf } from "./trend.js";

/** @import { Answer, Segment } from "../../lib/types.js" */

const MOST_ROWS = 25;

/** @type {(segment: Segment, by: string) => string} */
export const segmentName = (segment, by) =>
  by
    .split(",")
    .map((field) => segment[field] ?? "(not set)")
    .join(" · ");

/** @type {(answer: Answer, by: string) => HTMLElement} */
export function segmentsTable({ segments, steps, count_by }, by) {
  const shown = segments.slice(0, MOST_ROWS);
  const legs = [...steps.keys()].slice(1);
  const best = Math.max(...shown.map((segment) => segment.steps.at(-1)?.overall_rate ?? 0));
  // A user can be in several segments, so "the rest" is a sum of segments and not the funnel's total.
  const sums = steps.map((step, at) => ({
    ...step,
    count: segments.reduce((sum, segment) => sum + (segment.steps[at]?.count ?? 0), 0),
  }));

  /** @type {(segment: Segment, into: number) => HTMLElement} */
  function rate(segment, into) {
    const own = trialOf(segment.steps, into);
    const rest = without(trialOf(sums, into), own);
    const z = zScore(own, rest);
    const text = percent(ratio(own.passed, own.tried));
    const elsewhere = percent(ratio(rest.passed, rest.tried));
    const title = `${count(own.passed)} of ${count(own.tried)}; the other segments have ${elsewhere}`;
    if (!isSignificant(z, shown.length * steps.length)) return h("span", { class: "mark", title }, text);
    const [kind, sign] = z > 0 ? ["higher", "▲"] : ["lower", "▼"];
    return h(
      "span",
      { class: `mark ${kind}`, title },
      h("span", { role: "img", "aria-label": `significantly ${kind}` }, sign),
      text,
    );
  }

  const rows = shown.map((segment, at) => {
    const width = `${100 * (ratio(segment.steps.at(-1)?.overall_rate ?? 0, best) ?? 0)}%`;
    return row(
      [at < MOST_LINES && swatch({ color: seriesColor(at) }), segmentName(segment, by)],
      count(segment.steps[0]?.count ?? 0),
      ...legs.map((into) => rate(segment, into)),
      h(
        "div",
        { class: "gauge" },
        h("div", { class: "track" }, h("i", { class: "reached", style: { width } })),
        rate(segment, 0),
      ),
    );
  });
  const headings = [
    "Segment",
    count_by === "users" ? "Users" : "Entries",
    ...steps.slice(1).map((step) => `→ ${eventName(step.event_type)}`),
    "Overall",
  ];
  const cut =
    segments.length > shown.length &&
    ` These are the ${MOST_ROWS} largest of ${count(segments.length)}; the CSV has them all.`;
  const key = h(
    "p",
    { class: "footnote" },
    "▲ ▼ differ from the other segments by more than chance (95% confidence, over the whole table).",
    cut,
  );
  return h("div", {}, table(headings, rows), key);
}
