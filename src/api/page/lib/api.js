// Calls to the API. Paths are relative, so the page also works under a proxy's prefix.

import { dayAt } from "./days.js";
import { noteAnswer, noteRequest, noteSilence, server } from "./server.js";

/** @import { Answer, Job, Query, Saved, Suggestions } from "./types.js" */

/** @typedef {{signal: AbortSignal, onJob?: (job: Job) => void}} Task */

const TOKEN = "funneld.token";
const JOB_POLL_MS = 400;
const SUGGESTIONS_WAIT_MS = 10_000;
/** Longer than the API lets a request take by default. It frees a connection that will never answer. */
const GIVE_UP_MS = 90_000;

export class Refusal extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {{message: string, field?: string}} error
   */
  constructor(status, { message, field }) {
    super(message);
    this.status = status;
    this.field = field;
  }

  /** Whether the same request may well succeed a little later. */
  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status > 500;
  }
}

/** Keeps the token for this tab only; `null` forgets it. @param {string | null} token */
export const setToken = (token) => (token ? sessionStorage.setItem(TOKEN, token) : sessionStorage.removeItem(TOKEN));

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/**
 * @param {string} path
 * @param {{method?: string, body?: unknown, headers?: Record<string, string>, signal?: AbortSignal}} [options]
 */
export async function send(path, { method, body, headers, signal } = {}) {
  const token = sessionStorage.getItem(TOKEN);
  const unanswered = new AbortController();
  const timer = setTimeout(() => unanswered.abort(), GIVE_UP_MS);
  noteRequest();
  const response = await fetch(`v1/${path}`, {
    method: method ?? (body ? "POST" : "GET"),
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }), ...headers },
    signal: AbortSignal.any([unanswered.signal, ...(signal ? [signal] : [])]),
  }).catch(() => undefined);
  clearTimeout(timer);
  if (response?.ok || response?.status === 304) {
    noteAnswer();
    return response;
  }
  const error = (await response?.json().catch(() => undefined))?.error;
  signal?.throwIfAborted();
  if (!response || !error?.code) {
    noteSilence();
    const through = response ? ` Something in front of it gave status ${response.status}.` : "";
    throw new Refusal(0, { message: `funneld does not answer.${through}` });
  }
  noteAnswer();
  // A refusal of a token that has been replaced meanwhile says nothing of the new one.
  if (response.status === 401 && token === sessionStorage.getItem(TOKEN))
    server.dispatchEvent(new Event("unauthorized"));
  throw new Refusal(response.status, error);
}

/** @type {<T>(path: string, signal?: AbortSignal) => Promise<T>} */
export const get = async (path, signal) => (await send(path, { signal })).json();

/** The path of something that belongs to a tenant. @type {(tenant: string, ...parts: string[]) => string} */
export const pathOf = (tenant, ...parts) => ["tenants", tenant, ...parts].map(encodeURIComponent).join("/");

/** @type {(tenant: string, id: string, signal: AbortSignal) => Promise<Saved>} */
export async function getFunnel(tenant, id, signal) {
  const response = await send(pathOf(tenant, "funnels", id), { signal });
  return JSON.parse(await response.text(), keepDigits);
}

/**
 * They come from the store, and no view should wait long or fail while that is down.
 * @type {(tenant: string, signal: AbortSignal) => Promise<Suggestions>}
 */
export const getSuggestions = (tenant, signal) =>
  get(pathOf(tenant, "suggestions"), AbortSignal.any([signal, AbortSignal.timeout(SUGGESTIONS_WAIT_MS)])).catch(() => ({
    event_types: {},
    fields: {},
  }));

/**
 * A 19-digit id in a filter would be rounded as a number, and saved so. As text it matches the same events.
 * @type {(key: string, value: unknown, context?: {source?: string}) => unknown}
 */
const keepDigits = (_key, value, { source = "" } = {}) =>
  /^-?\d+$/.test(source) && !Number.isSafeInteger(value) ? source : value;

/**
 * Asks a question and, if it becomes a batch job, waits for that and asks again.
 * @param {string} path
 * @param {object} body
 * @param {Task} task
 */
export async function askFor(path, body, { signal, onJob }) {
  for (;;) {
    const response = await send(`funnels/${path}`, { body, signal });
    if (response.status !== 202) return response;
    /** @type {Job} */
    let job = await response.json();
    while (job.status === "queued" || job.status === "running") {
      onJob?.(job);
      await pause(JOB_POLL_MS);
      job = await get(`funnels/jobs/${encodeURIComponent(job.job_id)}`, signal);
    }
    if (job.status === "failed") throw new Refusal(500, { message: job.error ?? "The job failed." });
  }
}

/** @type {(query: Query, task: Task) => Promise<Answer>} */
export const ask = async (query, task) => (await askFor("query", query, task)).json();

/**
 * Asks about today or, if the newest event is older, as it is with an export, about that event's day.
 * @param {string} zone
 * @param {(day: string) => Query} queryFor
 * @param {Task} task
 * @param {string} [guess] the day that it was last time
 */
export async function askOfLatestDay(zone, queryFor, task, guess) {
  const today = dayAt(Date.now(), zone);
  const first = guess ?? today;
  const answer = await ask(queryFor(first), task);
  const newest = answer.as_of ? dayAt(answer.as_of, zone) : today;
  const day = newest < today ? newest : today;
  return { day, answer: day === first ? answer : await ask(queryFor(day), task) };
}

/** @type {(ms: number) => Promise<void>} */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Runs `work` now, and again each time `ms` have passed since it ended, but not while the tab is hidden.
 * @param {number} ms
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} work
 */
export async function repeat(ms, signal, work) {
  while (!signal.aborted) {
    await work();
    await pause(ms);
    await new Promise(requestAnimationFrame);
  }
}
