// One funnel in depth. Every choice is a parameter of the URL.

import { funnelBars } from "../../charts/bars.js";
import { ask, askOfLatestDay, get, getFunnel, pathOf, repeat } from "../../lib/api.js";
import { toCsv } from "../../lib/csv.js";
import { span, zoneOf } from "../../lib/days.js";
import { download, fill, h } from "../../lib/dom.js";
import { count, duration, eventName, fieldName, funnelName, percent } from "../../lib/format.js";
import { change, link } from "../../lib/url.js";
import { button } from "../../widgets/controls.js";
import { card, empty, freshness, loader, row, stat, table, warnings } from "../../widgets/panel.js";
import { dipsCard } from "./dips.js";
import { journeysCard } from "./journeys.js";
import { peopleCard } from "./people.js";
import { segmentsTable } from "./segments.js";
import { queryOf, toolbar } from "./toolbar.js";
import { trendCard } from "./trend.js";

/** @import { Answer, Context, Definition, Query, Saved, Suggestions, View } from "../../lib/types.js" */
/** @import { Params } from "../../lib/url.js" */

/** @typedef {{element: HTMLElement, show(query: Query, params: Params): void}} Part a card that asks for itself */

const REFRESH_MS = 5000;

/** @type {(context: Context) => Promise<View>} */
export async function funnelView({ session, tenant, params: first, signal }) {
  /** @type {[Saved, Suggestions]} */
  const [saved, seen] = await Promise.all([
    getFunnel(tenant, first.id ?? "", signal),
    get(pathOf(tenant, "suggestions"), signal),
  ]);
  const funnel = saved.definition;
  const probe = { tenant_id: tenant, funnel_id: funnel.funnel_id, source: funnel.live === false ? "auto" : "realtime" };
  const { day } = await askOfLatestDay(zoneOf(funnel), (on) => ({ ...probe, time_range: span(on) }), { signal });
  const [tools, counts, trend, dips] = [
    toolbar(funnel, seen, day, first),
    loader(signal),
    trendCard(funnel),
    dipsCard(funnel, seen, signal),
  ];
  const [people, journeys] = [peopleCard(funnel, signal), journeysCard(funnel, signal)];
  const [notes, bars, times, segments] = [h("div"), h("div"), h("div"), h("div")];
  const [stats, age] = [h("div", { class: "stats" }), h("span")];
  const segmentsCard = card("segments", "Segments", segments);
  const columns = h(
    "div",
    { class: "columns" },
    card("steps", "Steps", bars).element,
    h("div", { class: "stack" }, card("times", "Time to convert", times).element, dips.element),
  );
  const results = h("div", { class: "stack" }, notes, stats, columns, trend.element, segmentsCard.element);
  const behind = h("div", { class: "stack", hidden: true }, people.element, journeys.element);
  let params = first;
  /** @type {{query: Query, answer: Answer} | undefined} */
  let shown;

  /** @type {(query: Query, answer: Answer) => HTMLElement} */
  function draw(query, answer) {
    shown = { query, answer };
    fill(age, freshness(answer));
    behind.hidden = !answer.steps[0]?.count;
    if (behind.hidden) {
      const widen =
        params.range !== "all" && button("widen", "Show all time", () => change({ range: "all", from: "", to: "" }));
      return h(
        "div",
        { class: "card" },
        warnings(answer.warnings),
        empty("Nobody entered in this range", "Try a longer range, or fewer filters.", widen),
      );
    }
    fill(notes, warnings(answer.warnings));
    fill(stats, summary(answer));
    fill(bars, funnelBars(funnel, answer));
    fill(times, timesTable(answer));
    segmentsCard.element.hidden = !params.by;
    fill(segmentsCard.heading, `By ${fieldName(params.by ?? "")}`);
    fill(segments, params.by && segmentsTable(answer, params.by));
    showDetails();
    return results;
  }

  /** @param {"load" | "reload"} how */
  function fetchCounts(how) {
    const cohort_by = params.per === "week" ? "entry_week" : "entry_date";
    const query = { ...queryOf(tenant, funnel, day, params), cohort_by, segment_by: params.by?.split(",") };
    return counts[how](query, async (task) => {
      const answer = await ask(query, task);
      return () => draw(query, answer);
    });
  }

  /** @param {Params} next */
  function update(next) {
    params = next;
    tools.show(params);
    void fetchCounts("load");
    if (!counts.element.ariaBusy) showDetails();
  }

  /** These wait for the counts: where nobody entered, no stored events need be read. */
  function showDetails() {
    if (!shown || behind.hidden) return;
    trend.show(shown.answer, params);
    for (const part of [dips, people, journeys]) part.show(queryOf(tenant, funnel, day, params), params);
  }

  update(first);
  void repeat(REFRESH_MS, signal, async () => {
    if (!counts.element.ariaBusy) await fetchCounts("reload");
  });

  const save = () =>
    shown && download(`${funnel.funnel_id}.csv`, toCsv(shown.answer, [shown.query.segment_by ?? []].flat()));
  const edit = saved.origin === "file" || session.role === "read" ? "Definition" : "Edit";
  const actions = [
    button("csv", "Download CSV", save),
    h("a", { id: "edit", class: "button", href: link("edit", { id: funnel.funnel_id }) }, edit),
  ];
  const title = h("div", {}, h("h1", {}, funnelName(funnel)), h("p", { class: "sub" }, describe(funnel), age));
  const header = h("header", { class: "page" }, title, h("div", { class: "controls" }, actions));
  return {
    title: funnelName(funnel),
    element: h("div", { class: "stack" }, header, tools.element, counts.element, behind),
    update,
  };
}

/** @param {Definition} funnel */
function describe(funnel) {
  const order = { strict: "no step skipped", consecutive: "nothing in between" }[funnel.order_mode ?? ""];
  const held = funnel.hold_constant?.map((field) => `same ${fieldName(field)}`) ?? [];
  const excluded = funnel.exclusions?.map((rule) => `ended by ${eventName(rule.event_type)}`) ?? [];
  return h("span", {}, [`Days in ${zoneOf(funnel)}`, order, ...held, ...excluded].filter(Boolean).join(" · "));
}

/** @param {Answer} answer */
function summary({ steps, count_by, time_to_convert }) {
  const [first, last] = [steps[0], steps.at(-1)];
  const waiting = steps.reduce((sum, step) => sum + step.entries_in_progress, 0);
  return [
    stat("Conversion", percent(last?.overall_rate), "first step to last"),
    stat("Entered", count(first?.count ?? 0), count_by),
    stat(
      "Converted",
      count(last?.count ?? 0),
      waiting ? `${count_by}; ${count(waiting)} entries in progress` : count_by,
    ),
    stat(
      "Time to convert",
      duration(time_to_convert?.median_s ?? time_to_convert?.mean_s),
      time_to_convert?.median_s === null ? "mean" : "median",
    ),
  ];
}

/** @param {Answer} answer */
function timesTable({ steps, time_to_convert }) {
  const legs = steps
    .slice(1)
    .map((step) => ({ name: `→ ${eventName(step.event_type)}`, times: step.time_from_previous }));
  const rows = [...legs, { name: "Start to finish", times: time_to_convert }].map(({ name, times }) =>
    row(name, duration(times?.median_s), duration(times?.p90_s), duration(times?.mean_s)),
  );
  return table(["", "Median", "90% within", "Mean"], rows, "totalled");
}
