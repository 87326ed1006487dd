// Says where an answer came from and how old it is, and keeps saying so as it ages.

import { ask } from "../lib/api.js";
import { shortDay } from "../lib/days.js";
import { h } from "../lib/dom.js";
import { ago } from "../lib/format.js";
import { server } from "../lib/server.js";

/** @import { Task } from "../lib/api.js" */
/** @import { Answer, Definition } from "../lib/types.js" */

/**
 * @typedef {object} Age
 * @property {number} receivedAt
 * @property {string | null} asOf the clock of the whole stream, over all tenants
 * @property {boolean} isLive
 * @property {string} [quiet] says when the funnel was last entered, if that was well before `asOf`
 */

/** Newer than this, the newest event counts as "just now". */
const FRESH_MS = 60_000;
/** A live answer is asked for every few seconds. One this old has missed several turns. */
const OVERDUE_MS = 20_000;
const QUIET_MS = 2 * 3_600_000;
const QUIET_RECHECK_MS = 15_000;

/** @type {WeakMap<Element, Age>} */
const ages = new WeakMap();

/** @type {(answer: Pick<Answer, "as_of"> & Partial<Answer>, quiet?: string) => HTMLElement} */
export function freshness({ as_of, data_freshness }, quiet) {
  const element = h("span", { class: "freshness", title: as_of });
  ages.set(element, { receivedAt: Date.now(), asOf: as_of, isLive: data_freshness === "realtime", quiet });
  redraw(element);
  return element;
}

/** @param {Element} element */
function redraw(element) {
  const age = ages.get(element);
  if (!age) return;
  const { receivedAt, asOf, isLive, quiet } = age;
  const isOverdue = server.isSilent || (isLive && Date.now() - receivedAt > OVERDUE_MS);
  let words = `${isLive ? "Live" : "Stored events"} · ${asOf ? `newest event ${ago(asOf)}` : "no events yet"}`;
  if (quiet) words = `Quiet · ${quiet}`;
  if (isOverdue) words = `Not current · received ${ago(receivedAt)}`;
  if (element.textContent !== words) element.textContent = words;
  const isFresh = asOf !== null && Date.now() - Date.parse(asOf) < FRESH_MS;
  element.classList.toggle("live", isLive && isFresh && !quiet && !isOverdue);
}

const redrawAll = () => document.querySelectorAll(".freshness").forEach(redraw);
setInterval(redrawAll, 1000);
server.addEventListener("change", redrawAll);

/**
 * Other tenants' events move the stream's clock too, so the clock cannot show that a funnel has fallen silent.
 * This gives a way to find out: it returns words for `freshness`, or nothing while the funnel is being entered.
 * @type {(tenant: string, funnel: Definition) => (answer: Answer, task: Task) => Promise<string | undefined>}
 */
export function quietCheck(tenant, { funnel_id }) {
  const query = { tenant_id: tenant, funnel_id, source: "realtime" };
  /** @type {{at: number, words?: string}} */
  let known = { at: 0 };

  /** @type {(asOf: string, task: Task) => Promise<string | undefined>} */
  async function lookUp(asOf, task) {
    const start = new Date(Date.parse(asOf) - QUIET_MS).toISOString();
    if ((await ask({ ...query, time_range: { start } }, task)).steps[0]?.count) return undefined;
    const { cohorts } = await ask({ ...query, cohort_by: "entry_date" }, task);
    const last = cohorts.findLast((cohort) => cohort.steps[0]?.count);
    return last ? `last entry on ${shortDay(last.date, { year: "numeric" })}` : "no recent entries";
  }

  return async ({ as_of, data_freshness }, task) => {
    if (!as_of || data_freshness !== "realtime") return undefined;
    if (Date.now() - known.at > QUIET_RECHECK_MS) known = { at: Date.now(), words: await lookUp(as_of, task) };
    return known.words;
  };
}
