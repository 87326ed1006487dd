// Looks through each step, overall and in each segment, for a stretch of days with unusually low conversion.

import { ask } from "../../lib/api.js";
import { shortDay } from "../../lib/days.js";
import { h } from "../../lib/dom.js";
import { fieldName, list, percent, ratio } from "../../lib/format.js";
import { deepestDip, falseAlarms, isSignificant } from "../../lib/stats.js";
import { change } from "../../lib/url.js";
import { button, checkbox } from "../../widgets/controls.js";
import { fieldsOf, valuesOf } from "../../widgets/filters.js";
import { card } from "../../widgets/panel.js";
import { segmentName } from "./segments.js";
import { MOST_LINES, legName, trialOf } from "./trend.js";

/** @import { Cohort, Definition, Suggestions } from "../../lib/types.js" */
/** @import { Loader } from "../../widgets/loader.js" */
/** @import { Part } from "./index.js" */

/** @typedef {{by: string, name: string, cohorts: Cohort[]}} Group */

const MOST_DIPS = 4;
/** A field with more values than this is no natural way to split users. */
const FEW_VALUES = 12;
/** With enough users every wobble is significant. A dip must also lose this share of the usual rate. */
const LEAST_LOSS = 0.1;

/** @type {(funnel: Definition, seen: Suggestions, newLoader: () => Loader) => Part} */
export function dipsCard(funnel, seen, newLoader) {
  const content = newLoader();
  const { element, setControls } = card("dips", "Unusual days", content.element);
  const live = (funnel.segments ?? []).map((fields) => list(fields).join(","));
  const hasFewValues = (/** @type {string} */ field) =>
    valuesOf(seen, field).length > 1 && valuesOf(seen, field).length <= FEW_VALUES;
  const others = fieldsOf(seen, list(funnel.steps[0]?.event_type ?? [])).filter(
    (field) => hasFewValues(field) && !live.includes(field),
  );

  /** @type {Part["show"]} */
  function show(query, params) {
    const ways = [...new Set([...live, ...(params.deep ? others : []), params.by ?? ""])].filter(Boolean);
    const setDeep = (/** @type {boolean} */ on) => change({ deep: on ? "1" : "" });
    const about = `Also looks by ${others.map(fieldName).join(", ")}, in stored events`;
    setControls(
      [params.deep],
      () => others.length > 0 && checkbox("deep", "Look by more fields", Boolean(params.deep), setDeep, about),
    );
    // Users, because one person's many entries are no independent evidence.
    const daily = { ...query, count_by: /** @type {const} */ ("users"), cohort_by: "entry_date" };
    void content.load([daily, ways], async (task) => {
      /** @type {Group[]} */
      const groups = [{ by: "", name: "", cohorts: (await ask(daily, task)).cohorts }];
      for (const by of ways) {
        const { segments } = await ask({ ...daily, segment_by: by.split(",") }, task);
        groups.push(
          ...segments
            .slice(0, MOST_LINES)
            .map((segment) => ({ by, name: segmentName(segment, by), cohorts: segment.cohorts })),
        );
      }
      const dips = findDips(groups, funnel.steps.length);
      const scope = ways.length ? `, overall or by ${ways.map(fieldName).join(", ")}` : "";
      const none = `No step fell unusually low in this range${scope}.`;
      return () =>
        dips.length
          ? h(
              "ul",
              { class: "dips" },
              dips.map((dip, at) => dipItem(funnel, dip, at)),
            )
          : h("p", { class: "sub" }, none);
    });
  }
  return { element, show };
}

/**
 * The strongest dips. Of those that are one incident seen from several sides, only the clearest is kept.
 * @param {Group[]} groups
 * @param {number} steps
 */
function findDips(groups, steps) {
  const found = groups.flatMap(({ by, name, cohorts }) => {
    const closed = cohorts.filter((cohort) => cohort.window_closed);
    return Array.from({ length: steps - 1 }, (_, before) => {
      const dip = deepestDip(closed.map((cohort) => trialOf(cohort.steps, before + 1)));
      const [low, usual] = [dip.inside, dip.outside].map(({ passed, tried }) => ratio(passed, tried) ?? 0);
      const [from, to] = [dip.first, dip.last].map((at) => closed[at]?.date);
      return {
        by,
        name,
        into: before + 1,
        z: dip.z,
        days: closed.length,
        low: low ?? 0,
        usual: usual ?? 0,
        from: from ?? "",
        to: to ?? "",
      };
    });
  });
  // Stretches overlap, so there are about as many independent ones as days.
  const strong = found
    .filter(
      (dip) => dip.z < 0 && dip.low < dip.usual * (1 - LEAST_LOSS) && falseAlarms(dip.z, dip.days * found.length) < 1,
    )
    .map((dip) => ({ ...dip, sure: isSignificant(dip.z, dip.days * found.length) }));
  strong.sort((a, b) => a.z - b.z);
  const isEcho = (/** @type {(typeof found)[number]} */ dip, /** @type {number} */ at) =>
    strong.slice(0, at).some((other) => other.into === dip.into && other.from <= dip.to && dip.from <= other.to);
  return strong.filter((dip, at) => !isEcho(dip, at)).slice(0, MOST_DIPS);
}

/** @type {(funnel: Definition, dip: ReturnType<typeof findDips>[number], at: number) => HTMLElement} */
function dipItem(funnel, { by, name, into, low, usual, from, to, sure }, at) {
  const when = from === to ? `on ${shortDay(from)}` : `from ${shortDay(from)} to ${shortDay(to)}`;
  const plot = () => {
    change({ leg: String(into), by, mark: `${from}_${to}` });
    document.getElementById("trend")?.scrollIntoView({ behavior: "smooth" });
  };
  const words = [
    h("b", {}, legName(funnel, into)),
    ` fell to ${percent(low)} ${when}`,
    by && ` where ${fieldName(by)} is `,
    by && h("b", {}, name),
    `. It is usually ${percent(usual)}.`,
    !sure && h("span", { class: "badge" }, "may be chance"),
  ];
  return h("li", {}, h("p", {}, words), button(`dip-${at}`, "Show", plot));
}
