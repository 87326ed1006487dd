// One funnel in depth. Every choice is a parameter of the URL.

import { funnelBars } from "../../charts/bars.js";
import { Refusal, askOfLatestDay, getFunnel, getSuggestions, repeat } from "../../lib/api.js";
import { toCsv } from "../../lib/csv.js";
import { dayAt, zoneOf } from "../../lib/days.js";
import { download, fill, h } from "../../lib/dom.js";
import { count, duration, eventName, fieldName, funnelName, percent, subjectOf } from "../../lib/format.js";
import { change, link } from "../../lib/url.js";
import { button, unitOf } from "../../widgets/controls.js";
import { freshness, quietCheck } from "../../widgets/freshness.js";
import { loader } from "../../widgets/loader.js";
import { card, empty, row, stat, table, warnings } from "../../widgets/panel.js";
import { dipsCard } from "./dips.js";
import { journeysCard } from "./journeys.js";
import { peopleCard } from "./people.js";
import { segmentsTable } from "./segments.js";
import { fileName, queryOf, toolbar } from "./toolbar.js";
import { trendCard } from "./trend.js";

/** @import { Task } from "../../lib/api.js" */
/** @import { Answer, Context, Definition, Query, Saved, Suggestions, View } from "../../lib/types.js" */
/** @import { Params } from "../../lib/url.js" */
/** @import { Loader } from "../../widgets/loader.js" */

/**
 * A card that asks for itself.
 * @typedef {{element: HTMLElement, show(query: Query, params: Params, latest: string): void}} Part
 */

const REFRESH_MS = 5000;
/** The other cards mostly read stored events, which change once a checkpoint. */
const DETAILS_MAX_AGE_MS = 15_000;

/** @type {(context: Context) => Promise<View>} */
export async function funnelView({ session, tenant, params: first, signal, reopen }) {
  /** @type {[Saved, Suggestions]} */
  const [saved, seen] = await Promise.all([getFunnel(tenant, first.id ?? "", signal), getSuggestions(tenant, signal)]);
  const funnel = saved.definition;

  /** An answer is drawn only if the funnel is still the one whose steps it would be drawn under. @param {Task} task */
  async function confirm(task) {
    const now = await getFunnel(tenant, funnel.funnel_id, task.signal).catch((error) => {
      if (!(error instanceof Refusal && error.status === 404)) throw error;
    });
    if (now?.etag !== saved.etag) reopen();
  }

  /** @type {() => Loader} */
  const newLoader = () => loader(signal, { confirm, maxAgeMs: DETAILS_MAX_AGE_MS });
  const counts = loader(signal, { confirm });
  const quietSince = quietCheck(tenant, funnel);
  const tools = toolbar(funnel, seen, signal);
  const trend = trendCard(funnel);
  const dips = dipsCard(funnel, seen, newLoader);
  const people = peopleCard(funnel, newLoader);
  const journeys = journeysCard(funnel, newLoader);
  const [notes, bars, times, segments] = [h("div"), h("div"), h("div"), h("div")];
  const stats = h("div", { class: "stats" });
  const age = h("span");
  const segmentsCard = card("segments", "Segments", segments);
  const columns = h(
    "div",
    { class: "columns" },
    card("steps", "Steps", bars).element,
    h("div", { class: "stack" }, card("times", "Time to convert", times).element, dips.element),
  );
  const results = h("div", { class: "stack" }, notes, stats, columns, trend.element, segmentsCard.element);
  const behind = h("div", { class: "stack", hidden: true }, people.element, journeys.element);
  const csv = button("csv", "Download CSV", save, { disabled: true });
  let params = first;
  /** The day that ranges count back from. */
  let latest = dayAt(Date.now(), zoneOf(funnel));
  /** @type {Answer | undefined} */
  let shown;

  /** @type {(answer: Answer, quiet: string | undefined) => HTMLElement} */
  function draw(answer, quiet) {
    shown = answer;
    tools.show(params, latest);
    fill(age, freshness(answer, quiet));
    if (!answer.steps[0]?.count) {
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
    return results;
  }

  /** @param {"load" | "reload"} how */
  async function fetchCounts(how) {
    const asked = params;
    const cohort_by = asked.per === "week" ? "entry_week" : "entry_date";
    const queryFor = (/** @type {string} */ day) => ({
      ...queryOf(tenant, funnel, day, asked),
      cohort_by,
      segment_by: asked.by?.split(","),
    });
    // The question stays the same as its range moves on with the days.
    const loading = counts[how](queryFor("2000-01-01"), async (task) => {
      const { day, answer } = await askOfLatestDay(zoneOf(funnel), queryFor, task, latest);
      const quiet = await quietSince(answer, task);
      return () => {
        latest = day;
        return draw(answer, quiet);
      };
    });
    followCounts();
    await loading;
    if (counts.hasFailed()) await confirm({ signal }).catch(() => undefined);
    followCounts();
  }

  /** All else waits for the counts, so nothing shows or saves the answer to an earlier question. */
  function followCounts() {
    if (signal.aborted) return;
    const answer = counts.isAnswered() ? shown : undefined;
    csv.disabled = behind.inert = !answer;
    age.hidden = !answer;
    if (answer || !counts.element.ariaBusy) behind.hidden = !answer?.steps[0]?.count;
    // Where nobody entered, no stored events need be read.
    if (!answer || behind.hidden) return;
    trend.show(answer, params);
    for (const part of [dips, people, journeys]) part.show(queryOf(tenant, funnel, latest, params), params, latest);
  }

  /** @param {Params} next */
  function update(next) {
    params = next;
    tools.show(params, latest);
    void fetchCounts("load");
  }

  function save() {
    if (shown)
      download(fileName(funnel, unitOf(params.unit), latest, params), toCsv(shown, params.by?.split(",") ?? []));
  }

  update(first);
  void repeat(REFRESH_MS, signal, async () => {
    if (!counts.element.ariaBusy) await fetchCounts("reload");
  });

  const edit = saved.origin === "file" || session.role === "read" ? "Definition" : "Edit";
  const actions = [csv, h("a", { id: "edit", class: "button", href: link("edit", { id: funnel.funnel_id }) }, edit)];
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
  return h(
    "span",
    {},
    [`Days in ${zoneOf(funnel)}`, subjectOf(funnel), order, ...held, ...excluded].filter(Boolean).join(" · "),
  );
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
