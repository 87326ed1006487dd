// Conversion by day or week of entry, whole or from one step to the next.

import { lineChart, seriesColor } from "../../charts/lines.js";
import { daysFrom, longDay, shortDay } from "../../lib/days.js";
import { fill } from "../../lib/dom.js";
import { count, eventName, percent, ratio } from "../../lib/format.js";
import { change } from "../../lib/url.js";
import { select, toggle } from "../../widgets/controls.js";
import { card } from "../../widgets/panel.js";
import { segmentName } from "./segments.js";

/** @import { Series } from "../../charts/lines.js" */
/** @import { Trial } from "../../lib/stats.js" */
/** @import { Answer, Cohort, Definition, StepRow } from "../../lib/types.js" */
/** @import { Params } from "../../lib/url.js" */
/** @import { Option } from "../../widgets/controls.js" */

export const MOST_LINES = 6;

/**
 * The passage into a step from the one before; 0 is the whole funnel.
 * @param {StepRow[] | undefined} steps
 * @param {number} into
 */
export const trialOf = (steps = [], into) => ({
  tried: steps[into ? into - 1 : 0]?.count ?? 0,
  passed: steps.at(into || -1)?.count ?? 0,
});

/** @type {(funnel: Definition, into: number) => string} */
export const legName = ({ steps }, into) =>
  `${eventName(steps[into - 1]?.event_type ?? [])} → ${eventName(steps[into]?.event_type ?? [])}`;

/** @param {Definition} funnel */
export function trendCard(funnel) {
  const chart = lineChart("Conversion by time of entry");
  const { element, heading, setControls } = card("trend", "", chart.element);
  const legs = funnel.steps.map(
    (_, into) => /** @type {Option} */ (into ? [String(into), legName(funnel, into)] : ["", "Whole funnel"]),
  );

  /** @type {(answer: Answer, params: Params) => void} */
  function show(answer, { leg = "", per = "day", by = "", mark = "" }) {
    fill(heading, `Conversion by ${per === "week" ? "week" : "day"}`);
    setControls([leg, per], () => [
      select("leg", legs, leg, (into) => change({ leg: into, mark: "" }), { "aria-label": "Which steps" }),
      toggle("per", "Period", Object.entries({ day: "Day", week: "Week" }), per, (period) => change({ per: period })),
    ]);
    const dates = daysFrom(answer.cohorts[0]?.date ?? "", answer.cohorts.at(-1)?.date ?? "", per === "week" ? 7 : 1);
    const firstOpen = dates.indexOf(answer.cohorts.find((cohort) => !cohort.window_closed)?.date ?? "");
    const openFrom = firstOpen < 0 ? Infinity : firstOpen;

    /** @type {(cohorts: Cohort[]) => Pick<Series, "values" | "notes" | "openFrom">} */
    const rates = (cohorts) => {
      const byDate = new Map(cohorts.map((cohort) => [cohort.date, cohort.steps]));
      const trials = dates.map((date) => trialOf(byDate.get(date), Number(leg)));
      return {
        openFrom,
        values: trials.map(({ passed, tried }) => ratio(passed, tried)),
        notes: trials.map(({ passed, tried }) => `${count(passed)} of ${count(tried)}`),
      };
    };
    const [markFrom = "", markTo = ""] = mark.split("_");
    const dip = {
      first: dates.findLastIndex((date) => date <= markFrom),
      last: dates.findLastIndex((date) => date <= markTo),
    };
    chart.show({
      ticks: dates.map((date) => shortDay(date)),
      titles: dates.map(
        (date, at) => `${per === "week" ? "Week of " : ""}${longDay(date)}${at >= openFrom ? " (still open)" : ""}`,
      ),
      axis: (rate) => `${Number((rate * 100).toFixed(2))}%`,
      format: percent,
      series: answer.segments.length
        ? answer.segments.slice(0, MOST_LINES).map((segment, at) => ({
            name: segmentName(segment, by),
            color: seriesColor(at),
            ...rates(segment.cohorts),
          }))
        : [{ name: `All ${answer.count_by}`, color: "var(--accent)", look: "area", ...rates(answer.cohorts) }],
      bands: [
        ...(firstOpen < 0
          ? []
          : [
              /** @type {const} */ ({
                first: firstOpen,
                last: dates.length - 1,
                kind: "open",
                name: "Still open: these rates can rise",
              }),
            ]),
        ...(dip.first < 0 ? [] : [/** @type {const} */ ({ ...dip, kind: "dip", name: "Unusually low" })]),
      ],
    });
  }
  return { element, show };
}
