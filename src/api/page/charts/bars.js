// A funnel as bars: who reached each step, and what became of the rest.

import { h } from "../lib/dom.js";
import { count, counted, eventName, filterText, percent, ratio } from "../lib/format.js";

/** @import { Answer, Definition, StepRow, Unit } from "../lib/types.js" */

/**
 * @param {Definition} funnel
 * @param {Answer} answer
 */
export function funnelBars(funnel, { steps, count_by: unit }) {
  const entered = steps[0]?.count ?? 0;
  const share = (/** @type {number} */ value) => ({ width: `${100 * (ratio(value, entered) ?? 0)}%` });
  const rows = steps.map((step, at) => {
    const before = steps[at - 1];
    const waiting = unit === "entries" ? (before?.entries_in_progress ?? 0) : 0;
    const conditions = funnel.steps[at]?.filters?.map(filterText).join(", ");
    return h(
      "li",
      {},
      h("span", { class: "ordinal" }, at + 1),
      h("span", { class: "name" }, eventName(step.event_type), conditions && h("small", {}, ` ${conditions}`)),
      h("b", { class: "count" }, count(step.count)),
      h("span", { class: "rate" }, percent(step.overall_rate)),
      h(
        "div",
        { class: "track", "aria-hidden": "true" },
        h("i", { class: "reached", style: share(step.count) }),
        h("i", { class: "waiting", style: share(waiting) }),
        h("i", { class: "lost", style: share((before?.count ?? step.count) - step.count - waiting) }),
      ),
      before && before.count > 0 && passage(before, step, unit),
    );
  });
  return h("ol", { class: "bars" }, rows);
}

/** @type {(before: StepRow, step: StepRow, unit: Unit) => HTMLElement} */
function passage(before, step, unit) {
  const lost = unit === "entries" ? before.entries_dropped : before.count - step.count;
  const waiting = before.entries_in_progress;
  return h(
    "p",
    { class: "passage" },
    h("span", {}, h("b", {}, percent(step.conversion_rate)), " went on"),
    lost > 0 && h("span", {}, `${count(lost)} ${unit === "users" && waiting ? "have not" : "dropped"}`),
    waiting > 0 &&
      h(
        "span",
        { class: "pending", title: "Attempts at the step before that still have time. A user can have several." },
        `${counted(waiting, "entries")} in progress`,
      ),
  );
}
