// A part of the page that loads by itself, and says in plain words how that is going.

import { fill, h, steady } from "../lib/dom.js";
import { ago } from "../lib/format.js";

/** @import { Task } from "../lib/api.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Answer, Job } from "../lib/types.js" */

/** @typedef {{element: HTMLElement, heading: HTMLElement, setControls: ReturnType<typeof steady>}} Card */

/** Newer than this, the newest event counts as "just now". */
const FRESH_MS = 60_000;

/** @type {(title: string, ...more: Child[]) => HTMLElement} */
export const empty = (title, ...more) =>
  h(
    "div",
    { class: "empty" },
    h("strong", {}, title),
    more.map((line) => h("p", {}, line)),
  );

/** @param {unknown} error */
export const failure = (error) =>
  h("p", { class: "notice error", role: "alert" }, error instanceof Error ? error.message : String(error));

/** @param {string[]} texts */
export const warnings = (texts) => [...new Set(texts)].map((text) => h("p", { class: "notice warning" }, text));

/** @type {(label: string, value: Child, note?: Child) => HTMLElement} */
export const stat = (label, value, note) =>
  h("div", { class: "stat" }, h("span", {}, label), h("b", {}, value), note && h("small", {}, note));

/**
 * @param {string[]} headings
 * @param {HTMLElement[]} rows
 * @param {string} [kind] a class
 */
export function table(headings, rows, kind) {
  const head = h(
    "thead",
    {},
    h(
      "tr",
      {},
      headings.map((text) => h("th", { scope: "col" }, text)),
    ),
  );
  return h("div", { class: "scroll" }, h("table", { class: kind }, head, h("tbody", {}, rows)));
}

/** A row whose first cell names it. @type {(name: Child, ...cells: Child[]) => HTMLElement} */
export const row = (name, ...cells) =>
  h(
    "tr",
    {},
    h("th", { scope: "row" }, name),
    cells.map((cell) => h("td", {}, cell)),
  );

/** Where an answer came from, and how recent it is. @param {Answer} answer */
export function freshness({ as_of, data_freshness }) {
  const live = data_freshness === "realtime";
  const fresh = as_of !== null && Date.now() - Date.parse(as_of) < FRESH_MS;
  const age = as_of ? `newest event ${ago(as_of)}` : "no events yet";
  return h(
    "span",
    { class: `freshness ${live && fresh ? "live" : ""}`, title: as_of },
    `${live ? "Live" : "Stored events"} · ${age}`,
  );
}

/** @param {Job} job */
function progress(job) {
  const words =
    job.status === "queued"
      ? "Waiting for other questions to finish…"
      : `Reading stored events… ${Math.round(job.progress * 100)}%`;
  return h("p", { class: "job" }, words, h("progress", { value: job.progress }));
}

/** @param {AbortSignal} signal ends all loading */
export function loader(signal) {
  const status = h("div", { role: "status" });
  const body = h("div", { class: "loaded" });
  const element = h("div", { class: "loader" }, status, body);
  let current = { key: "", stop: new AbortController(), askAgain: false };

  /**
   * Shows what `work` gives. What was there stays until then, dimmed if it answered another question.
   * @param {unknown} question
   * @param {(task: Task) => Promise<() => Child>} work fetches, and returns how to draw
   */
  async function reload(question, work) {
    const key = JSON.stringify(question);
    const isNew = key !== current.key;
    current.stop.abort();
    current = { key, stop: new AbortController(), askAgain: false };
    const task = {
      signal: AbortSignal.any([signal, current.stop.signal]),
      onJob: (/** @type {Job} */ job) => fill(status, progress(job)),
    };
    if (isNew) element.ariaBusy = "true";
    try {
      const draw = await work(task);
      task.signal.throwIfAborted();
      fill(status);
      const content = draw();
      // Content that updates itself is left in place, and keeps its focus and cursor.
      if (content !== body.firstChild) fill(body, content);
      element.classList.remove("stale");
    } catch (error) {
      if (task.signal.aborted) return;
      fill(status, failure(error));
      if (isNew) fill(body);
      element.classList.add("stale");
      askAgain();
    }
    element.ariaBusy = null;
  }

  /** Makes the next `load` fetch anew, after an answer that may soon be different. */
  function askAgain() {
    current.askAgain = true;
  }

  const hasFailed = () => element.classList.contains("stale");

  /** The same, unless this question is already answered. @type {typeof reload} */
  const load = async (question, work) => {
    if (JSON.stringify(question) !== current.key || current.askAgain) await reload(question, work);
  };
  return { element, load, reload, askAgain, hasFailed };
}

/** A card with a title and room for controls. @type {(id: string, title: string, content: Child) => Card} */
export function card(id, title, content) {
  const heading = h("h2", { id: `${id}-title` }, title);
  const controls = h("div", { class: "controls" });
  return {
    heading,
    setControls: steady(controls),
    element: h(
      "section",
      { id, class: "card", "aria-labelledby": heading.id },
      h("header", {}, heading, controls),
      content,
    ),
  };
}
