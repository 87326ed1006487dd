// The choices that every part of the funnel view obeys, and the query that they make.

import { plus, span } from "../../lib/days.js";
import { fill, h, steady } from "../../lib/dom.js";
import { WINDOWS, fieldName, filterText, list, windowOf } from "../../lib/format.js";
import { change } from "../../lib/url.js";
import { afterTyping, checkbox, input, select, toggle, unitHint, unitOf, unitToggle } from "../../widgets/controls.js";
import { fieldsOf, filterRows, isComplete } from "../../widgets/filters.js";

/** @import { Definition, Filter, Query, Suggestions } from "../../lib/types.js" */
/** @import { Params } from "../../lib/url.js" */
/** @import { Option } from "../../widgets/controls.js" */

const DEFAULT_RANGE = "14d";
const MOST_NAME_LETTERS = 160;
/** No file's name may hold these. @type {Record<string, string>} */
const SIGNS = { ">": "-over-", "<": "-under-" };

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
 * Names a download for what it holds: `shop_users_2024-04-01_to_2024-04-14_by-device_where-country-is-DE.csv`.
 * @type {(funnel: Definition, what: string, latest: string, params: Params) => string}
 */
export function fileName(funnel, what, latest, params) {
  const { from, to } = daysOf(latest, params);
  const parts = [
    funnel.funnel_id,
    what,
    from || to ? `${from || "start"}_to_${to || latest}` : "all-time",
    params.closed && "closed-days",
    params.within && `within-${params.within}`,
    params.by && `by-${params.by}`,
    ...filtersOf(params).map((filter) => `where-${filterText(filter)}`),
  ];
  const name = parts
    .filter(Boolean)
    .join("_")
    .replace(/[^\p{L}\p{N}_.≥≤-]+/gu, (signs) => SIGNS[signs.trim()] ?? "-");
  return `${[...name].slice(0, MOST_NAME_LETTERS).join("")}.csv`;
}

/**
 * @param {Definition} funnel
 * @param {Suggestions} seen
 * @param {AbortSignal} signal
 */
export function toolbar(funnel, seen, signal) {
  const types = () => list(funnel.steps[0]?.event_type ?? []);
  const [presets, choices, conditions, hint] = [h("div"), h("div", { class: "controls" }), h("div"), h("div")];
  const [showPresets, showChoices, showHint] = [steady(presets), steady(choices), steady(hint)];
  const live = (funnel.segments ?? []).map((fields) => list(fields).join(","));
  /** @type {Option[]} */
  const windows = [...new Set([windowOf(funnel), ...WINDOWS])].map((time, at) => [at ? time : "", `Within ${time}`]);
  const setDates = () => change({ range: from.value || to.value ? "" : "all", from: from.value, to: to.value });
  const typedDate = afterTyping(setDates, signal);
  const from = input("from", "", typedDate.start, { type: "date", max: "9998-12-31", "aria-label": "First day" });
  const to = input("to", "", typedDate.start, { type: "date", max: "9998-12-31", "aria-label": "Last day" });
  /** @type {Filter[]} */
  let filters = [];
  const written = () => (filters.some(isComplete) ? JSON.stringify(filters.filter(isComplete)) : undefined);
  const typedFilter = afterTyping(() => change({ filters: written() }), signal);
  /** What the URL last said. The boxes follow it only when that changes, so that nothing just typed is lost. */
  const inUrl = { days: "", filters: /** @type {string | undefined | null} */ (null) };

  /** @type {(params: Params, latest: string) => void} */
  function show(params, latest) {
    const days = daysOf(latest, params);
    if (JSON.stringify(days) !== inUrl.days) {
      inUrl.days = JSON.stringify(days);
      typedDate.cancel();
      if (from.value !== days.from) from.value = days.from;
      if (to.value !== days.to) to.value = days.to;
    }
    if (params.filters !== inUrl.filters && (params.filters !== written() || inUrl.filters === null)) {
      filters = filtersOf(params);
      fill(conditions, filterRows("where", filters, { seen, types, changed: typedFilter.start }));
    }
    inUrl.filters = params.filters;
    const preset = params.from || params.to ? "" : (params.range ?? DEFAULT_RANGE);
    showPresets(preset, () => toggle("range", "Range", RANGES, preset, (range) => change({ range, from: "", to: "" })));
    showChoices([params.unit, params.by, params.within, params.closed], () => choicesOf(params));
    showHint(unitOf(params.unit), () => unitHint(unitOf(params.unit)));
  }

  /** @param {Params} params */
  function choicesOf(params) {
    const fields = new Set([...live, ...fieldsOf(seen, types()), ...(params.by ? [params.by] : [])]);
    const options = [...fields].map(
      (by) => /** @type {Option} */ ([by, `By ${by.split(",").map(fieldName).join(" and ")}`]),
    );
    return [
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
    ];
  }

  const dates = h("div", { class: "dates" }, from, "–", to);
  return {
    show,
    element: h("div", { class: "toolbar" }, h("div", { class: "controls" }, presets, dates, choices, conditions), hint),
  };
}
