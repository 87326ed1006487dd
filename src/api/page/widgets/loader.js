// A part of the page that loads by itself. It knows which question it shows, how old the answer is, and what failed.

import { fill, h } from "../lib/dom.js";
import { failure } from "./panel.js";

/** @import { Task } from "../lib/api.js" */
/** @import { Child } from "../lib/dom.js" */
/** @import { Job } from "../lib/types.js" */

/** @typedef {ReturnType<typeof loader>} Loader */

/** @param {Job} job */
function progress(job) {
  const words =
    job.status === "queued"
      ? "Waiting for other questions to finish…"
      : `Reading stored events… ${Math.round(job.progress * 100)}%`;
  return h("p", { class: "job" }, words, h("progress", { value: job.progress }));
}

/** @param {Element} element */
function holdsSelection(element) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(element, true);
}

/**
 * @param {AbortSignal} signal ends all loading
 * @param {object} [options]
 * @param {number} [options.maxAgeMs] after this long, `load` asks the same question again
 * @param {(task: Task) => Promise<void>} [options.confirm] runs between fetching and drawing, and may throw
 */
export function loader(signal, { maxAgeMs = Infinity, confirm } = {}) {
  const status = h("div", { role: "status" });
  const body = h("div", { class: "loaded" });
  const element = h("div", { class: "loader" }, status, body);
  let asked = { key: "", stop: new AbortController(), expiresAt: 0 };
  /** The question whose answer is on the page. */
  let shownKey = "";

  /**
   * Shows what `work` gives. What was there stays until then, dimmed if it answered another question.
   * @param {unknown} question
   * @param {(task: Task) => Promise<() => Child>} work fetches, and returns how to draw
   */
  async function reload(question, work) {
    const key = JSON.stringify(question);
    asked.stop.abort();
    const own = (asked = { key, stop: new AbortController(), expiresAt: Infinity });
    const task = {
      signal: AbortSignal.any([signal, own.stop.signal]),
      onJob: (/** @type {Job} */ job) => fill(status, progress(job)),
    };
    element.ariaBusy = key === shownKey ? null : "true";
    try {
      const draw = await work(task);
      await confirm?.(task);
      task.signal.throwIfAborted();
      own.expiresAt = Math.min(own.expiresAt, Date.now() + maxAgeMs);
      fill(status);
      element.classList.remove("stale");
      const isPaused = key === shownKey && holdsSelection(element.closest(".card") ?? element.parentElement ?? element);
      if (element.classList.toggle("paused", isPaused)) {
        own.expiresAt = 0;
      } else {
        shownKey = key;
        const content = draw();
        // Content that updates itself is left in place, and keeps its focus and cursor.
        if (content !== body.firstChild) fill(body, content);
      }
    } catch (error) {
      if (task.signal.aborted) return;
      fill(status, failure(error));
      if (key !== shownKey) forget();
      element.classList.add("stale");
      own.expiresAt = 0;
    }
    element.ariaBusy = null;
  }

  function forget() {
    shownKey = "";
    fill(body);
  }

  return {
    element,
    reload,
    /** The same, unless this question is answered or on its way. @type {typeof reload} */
    async load(question, work) {
      if (JSON.stringify(question) !== asked.key || Date.now() >= asked.expiresAt) await reload(question, work);
    },
    /** Makes the next `load` fetch anew, after an answer that may soon be different. */
    askAgain() {
      asked.expiresAt = 0;
    },
    /** Whether what is on the page answers the question last asked. */
    isAnswered: () => shownKey !== "" && shownKey === asked.key,
    hasFailed: () => element.classList.contains("stale"),
  };
}
