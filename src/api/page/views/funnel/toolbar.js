// The choices that every part of the funnel view obeys, and the query that they make.

import { plus, span } from "../../lib/days.js";
import { fill, h } from "../../lib/dom.js";
import { WINDOWS, fieldName, list, windowOf } from "../../lib/format.js";
import { change, here } from "../../lib/url.js";
import { checkbox, input, select, toggle, unitHint, unitOf, unitToggle } from "../../widgets/controls.js";
import { fieldsOf, filterRows, isComplete } from "../../widgets/filters.js";

/** @import { Definition, Filter, Query, Suggestions } from "../../lib/types.js" */
/** @import { Params } from "../../lib/url.js" */
/** @import { Option } from "../../widgets/controls.js" */

const DEFAULT_RANGE = "14d";
const TYPING_MS = 500;

const RANGES = Object.entries({ "1d": "1d", "7d": "7d", "14d": "14d", "30d": "30d", "90d": "90d", all: "All" });

/**
 * The first and last day chosen; an empty one is no bound.
 * @type {(latest: string, params: Params) => {from: string, to: string}}
 */
function daysOf(latest, { range = DEFAULT_RANGE, from = "", to = "" }) {
  const days = Number.parseInt(range);
  return from || to || !days ? { from, to } : { from: plus(latest, 1 - days), to: latest };
}

/** @type {(params: Params) => Filter[]} */
const filtersOf = (params) => JSON.parse(params.filters ?? "[]");

/** @type {(tenant: string, funnel: Definition, latest: string, params: Params) => Query} */
export function queryOf(tenant, funnel, latest, params) {
  const { from, to } = daysOf(latest, params);
  const adHoc = { ...funnel, conversion_window: params.within, conversion_window_hours: undefined };
  return {
    tenant_id: tenant,
    ...(params.within ? { funnel: adHoc } : { funnel_id: funnel.funnel_id }),
    time_range: { start: from || undefined, end: to ? span(to).end : undefined },
    count_by: unitOf(params.unit),
    complete_only: Boolean(params.closed),
    filters: filtersOf(params),
  };
}

/**
 * @param {Definition} funnel
 * @param {Suggestions} seen
 * @param {string} latest
 * @param {Params} first
 */
export function toolbar(funnel, seen, latest, first) {
  const types = () => list(funnel.steps[0]?.event_type ?? []);
  const [presets, choices, conditions, hint] = [h("div"), h("div", { class: "controls" }), h("div"), h("div")];
  const live = (funnel.segments ?? []).map((fields) => list(fields).join(","));
  /** @type {Option[]} */
  const windows = [...new Set([windowOf(funnel), ...WINDOWS])].map((time, at) => [at ? time : "", `Within ${time}`]);
  const setDates = () => change({ range: from.value || to.value ? "" : "all", from: from.value, to: to.value });
  const typedDate = afterTyping(setDates);
  const from = input("from", "", typedDate, { type: "date", max: "9998-12-31", "aria-label": "First day" });
  const to = input("to", "", typedDate, { type: "date", max: "9998-12-31", "aria-label": "Last day" });
  let filters = filtersOf(first);
  const written = () => (filters.some(isComplete) ? JSON.stringify(filters.filter(isComplete)) : undefined);
  const changed = afterTyping(() => change({ filters: written() }));

  /** @param {Params} params */
  function show(params) {
    const days = daysOf(latest, params);
    if (from.value !== days.from) from.value = days.from;
    if (to.value !== days.to) to.value = days.to;
    const preset = params.from || params.to ? "" : (params.range ?? DEFAULT_RANGE);
    fill(
      presets,
      toggle("range", "Range", RANGES, preset, (range) => change({ range, from: "", to: "" })),
    );

    const fields = new Set([...live, ...fieldsOf(seen, types()), ...(params.by ? [params.by] : [])]);
    const options = [...fields].map(
      (by) => /** @type {Option} */ ([by, `By ${by.split(",").map(fieldName).join(" and ")}`]),
    );
    fill(
      choices,
      unitToggle(unitOf(params.unit), (unit) => change({ unit })),
      select("by", [["", "No segments"], ...options], params.by ?? "", (by) => change({ by }), {
        "aria-label": "Segment by",
      }),
      select("within", windows, params.within ?? "", (within) => change({ within }), {
        "aria-label": "Time to finish",
      }),
      checkbox(
        "closed",
        "Closed days only",
        Boolean(params.closed),
        (on) => change({ closed: on ? "1" : "" }),
        "Leaves out the days whose entrants still have time to convert",
      ),
    );
    fill(hint, unitHint(unitOf(params.unit)));
    if (params.filters !== written() || !conditions.firstChild) {
      filters = filtersOf(params);
      fill(conditions, filterRows("where", filters, { seen, types, changed }));
    }
  }

  const dates = h("div", { class: "dates" }, from, "–", to);
  return {
    show,
    element: h("div", { class: "toolbar" }, h("div", { class: "controls" }, presets, dates, choices, conditions), hint),
  };
}

/** Runs an action once the keys have rested, unless the view was left meanwhile. @param {() => void} action */
function afterTyping(action) {
  let timer = 0;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(() => here().view === "funnel" && action(), TYPING_MS);
  };
}
