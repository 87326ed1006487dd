// One funnel as it stands today, live.

import { funnelBars } from "../charts/bars.js";
import { lineChart } from "../charts/lines.js";
import { ask, askOfLatestDay, repeat } from "../lib/api.js";
import { dayAt, hourAt, longDay, plus, span, zoneOf } from "../lib/days.js";
import { fill, h } from "../lib/dom.js";
import { compact, count, funnelName, percent, ratio, subjectOf, windowOf } from "../lib/format.js";
import { link } from "../lib/url.js";
import { freshness, quietCheck } from "../widgets/freshness.js";
import { loader } from "../widgets/loader.js";
import { warnings } from "../widgets/panel.js";

/** @import { Task } from "../lib/api.js" */
/** @import { Answer, Saved, Unit } from "../lib/types.js" */

const REFRESH_MS = 2000;
/** Yesterday still moves while its window is open, but slowly. */
const PAST_REFRESH_MS = 60_000;
const HOURS = Array.from({ length: 24 }, (_, hour) => `${String(hour).padStart(2, "0")}:00`);

/** @type {(tenant: string, saved: Saved, unit: Unit, signal: AbortSignal) => HTMLElement} */
export function funnelCard(tenant, { definition: funnel, version }, unit, signal) {
  const zone = zoneOf(funnel);
  const asked = { tenant_id: tenant, funnel_id: funnel.funnel_id };
  const quietSince = quietCheck(tenant, funnel);
  const [numbers, trend] = [loader(signal), loader(signal)];
  const [headline, comparison, footer] = [
    h("b", { title: "Conversion from the first step to the last" }),
    h("small"),
    h("footer"),
  ];
  const chart = lineChart(`Entries into ${funnelName(funnel)} by hour`);
  const figure = h("div", { class: "hourly" }, h("h3", {}, "Entries by hour"), chart.element);
  const title = h(
    "h2",
    {},
    h(
      "a",
      { href: link("funnel", { id: funnel.funnel_id, unit: unit === "entries" ? unit : "" }) },
      funnelName(funnel),
    ),
  );
  const about = h(
    "p",
    { class: "sub" },
    [`Within ${windowOf(funnel)}`, zone, subjectOf(funnel)].filter(Boolean).join(" · "),
  );
  const header = h("header", {}, h("div", {}, title, about), h("div", { class: "headline" }, headline, comparison));
  const element = h(
    "section",
    { class: "card today", "data-funnel": funnel.funnel_id },
    header,
    numbers.element,
    trend.element,
    footer,
  );
  /** @type {{day: string, at: number, days: Answer[]} | undefined} */
  let past;
  let day = "";

  /** @type {(on: string, task: Task) => Promise<Answer>} */
  const hourly = (on, task) => ask({ ...asked, time_range: span(on), cohort_by: "entry_hour" }, task);

  /** @param {Task} task */
  async function fetchNumbers(task) {
    const latest = await askOfLatestDay(
      zone,
      (on) => ({ ...asked, time_range: span(on), count_by: unit }),
      task,
      day || undefined,
    );
    const { answer } = latest;
    // The list will notice too, and put a card with the new steps in this one's place.
    if (answer.funnel_version !== version) throw new Error("This funnel has just been changed.");
    const quiet = await quietSince(answer, task);
    day = latest.day;
    return () => {
      fill(headline, percent(answer.steps.at(-1)?.overall_rate));
      fill(footer, freshness(answer, quiet));
      const old =
        day !== dayAt(Date.now(), zone) &&
        h(
          "p",
          { class: "notice" },
          `Nothing has been counted today. This is ${longDay(day)}, the newest day with events.`,
        );
      return h("div", {}, old, warnings(answer.warnings), funnelBars(funnel, answer));
    };
  }

  /** @param {Task} task */
  async function fetchTrend(task) {
    if (past?.day !== day || Date.now() - past.at > PAST_REFRESH_MS) {
      past = { day, at: Date.now(), days: await Promise.all([-1, -7].map((back) => hourly(plus(day, back), task))) };
    }
    const [now, [yesterday, lastWeek]] = [await hourly(day, task), past.days];
    const isToday = day === dayAt(Date.now(), zone);
    const [names, hour] = [
      isToday ? ["Today", "Yesterday"] : ["That day", "The day before"],
      isToday ? hourAt(Date.now(), zone) : 24,
    ];
    return () => {
      fill(
        comparison,
        h("span", {}, `${names[1]} ${percent(overall(yesterday, unit))}`),
        h("span", {}, `A week ago ${percent(overall(lastWeek, unit))}`),
      );
      chart.show({
        ticks: HOURS,
        titles: HOURS.map((start, at) => `${start} to ${HOURS[at + 1] ?? "24:00"}`),
        axis: compact,
        format: count,
        leastTop: 3,
        series: [
          { name: names[0] ?? "", color: "var(--accent)", look: "area", openFrom: hour, ...byHour(now, zone, hour) },
          { name: names[1] ?? "", color: "var(--muted)", ...byHour(yesterday, zone, 24) },
          { name: "A week ago", color: "var(--muted)", look: "dotted", ...byHour(lastWeek, zone, 24) },
        ],
      });
      return figure;
    };
  }

  whileInSight(element, signal, async () => {
    await numbers.reload(unit, fetchNumbers);
    if (!numbers.hasFailed()) await trend.reload(unit, fetchTrend);
  });
  return element;
}

/**
 * Refreshes a card only while it is on the screen or near it.
 * @type {(element: Element, signal: AbortSignal, refresh: () => Promise<void>) => void}
 */
function whileInSight(element, signal, refresh) {
  let visit = new AbortController();
  const sight = new IntersectionObserver(
    (changes) => {
      visit.abort();
      visit = new AbortController();
      if (changes.at(-1)?.isIntersecting) void repeat(REFRESH_MS, AbortSignal.any([signal, visit.signal]), refresh);
    },
    { rootMargin: "300px" },
  );
  sight.observe(element);
  signal.addEventListener("abort", () => sight.disconnect());
}

/** @type {(answer: Answer | undefined, unit: Unit) => number | null} */
const overall = (answer, unit) => ratio(answer?.steps.at(-1)?.[unit] ?? 0, answer?.steps[0]?.[unit] ?? 0);

/**
 * Entries by the hour on the clock, so that days with a clock change still line up.
 * @type {(answer: Answer | undefined, zone: string, lastHour: number) => {values: (number | null)[], notes: string[]}}
 */
function byHour(answer, zone, lastHour) {
  const cohorts = Map.groupBy(answer?.cohorts ?? [], (cohort) => hourAt(cohort.hour ?? 0, zone));
  /** @type {(hour: number, step: number) => number} */
  const entries = (hour, step) =>
    (cohorts.get(hour) ?? []).reduce((sum, cohort) => sum + (cohort.steps.at(step)?.entries ?? 0), 0);
  return {
    values: HOURS.map((_, hour) => (hour > lastHour ? null : entries(hour, 0))),
    notes: HOURS.map((_, hour) => `${count(entries(hour, -1))} converted`),
  };
}
