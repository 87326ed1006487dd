// Creates or changes a funnel, with a preview of the draft on stored events.

import { funnelBars } from "../charts/bars.js";
import { Refusal, askOfLatestDay, getFunnel, getSuggestions, pathOf, send } from "../lib/api.js";
import { longDay, plus, span, zoneOf } from "../lib/days.js";
import { fill, h } from "../lib/dom.js";
import { funnelName, percent } from "../lib/format.js";
import { link } from "../lib/url.js";
import { afterTyping, button } from "../widgets/controls.js";
import { definitionForm, tidy } from "../widgets/definition.js";
import { clearFault, inFormWords, markFault } from "../widgets/faults.js";
import { loader } from "../widgets/loader.js";
import { card, empty, failure, stat, warnings } from "../widgets/panel.js";

/** @import { Task } from "../lib/api.js" */
/** @import { Context, Definition, Query, Saved, Suggestions, View } from "../lib/types.js" */

const PREVIEW_DAYS = 14;

/** @type {(context: Context) => Promise<View>} */
export async function editor({ session, tenant, params, signal, reopen }) {
  const source = params.id ?? params.copy;
  /** @type {[Saved | undefined, Suggestions]} */
  const [found, seen] = await Promise.all([
    source ? getFunnel(tenant, source, signal) : undefined,
    getSuggestions(tenant, signal),
  ]);
  const saved = params.id ? found : undefined;
  const draft = draftOf(found?.definition, !saved);
  const locked =
    session.role === "read"
      ? "Your token may only read."
      : saved?.origin === "file" &&
        "This funnel comes from a file given with --funnels, so it is read-only here. Edit that file, or make a copy.";
  const preview = loader(signal);
  const outcome = h("div", { id: "outcome" });
  const previewCard = card("preview", "Preview", preview.element);
  const fields = h(
    "fieldset",
    { class: "stack", disabled: Boolean(locked) },
    definitionForm(draft, { seen, isNew: !saved, changed: afterTyping(refresh, signal).start }),
  );
  const untouched = JSON.stringify(draft);
  const saveLabel = saved ? "Save changes" : "Create funnel";
  // It submits nothing, so Enter in a field does not save.
  const saveButton = button("save", saveLabel, () => save(saved?.etag), { class: "primary" });
  let isSettled = false;

  function refresh() {
    const funnel = { ...tidy(draft), funnel_id: "", name: undefined };
    funnel.steps = funnel.steps.filter((step) => step.event_type.length);
    void preview.load(funnel, async (task) =>
      funnel.steps.length
        ? previewOf(tenant, funnel, task)
        : () => empty("Choose an event", "Its numbers show here as you build."),
    );
  }

  /** @type {(method: string, etag: string | undefined, body: Definition | undefined, next: string) => Promise<void>} */
  async function write(method, etag, body, next) {
    const path = etag ? pathOf(tenant, "funnels", draft.funnel_id) : pathOf(tenant, "funnels");
    clearFault();
    fill(outcome);
    setBusy(true);
    try {
      await send(path, { method, body, headers: etag ? { "If-Match": etag } : {}, signal });
      isSettled = true;
      location.assign(next);
    } catch (error) {
      setBusy(false);
      await explain(error, method);
    }
  }

  /** @param {boolean} isBusy */
  function setBusy(isBusy) {
    form.inert = saveButton.disabled = isBusy;
    fill(saveButton, isBusy ? "Saving…" : saveLabel);
  }

  /** Replaces the funnel that has this ETag, or with none creates it. @param {string | undefined} etag */
  function save(etag) {
    const next = link("funnel", { id: draft.funnel_id });
    if (form.reportValidity()) void write(etag ? "PUT" : "POST", etag, tidy(draft), next);
  }

  /** @type {(error: unknown, method: string) => Promise<void>} */
  async function explain(error, method) {
    if (!(error instanceof Refusal)) return fill(outcome, failure(error));
    const isTaken = method === "POST" && error.status === 409;
    const fault = isTaken ? { id: "funnel-id", words: "Another funnel has this id." } : inFormWords(error);
    if (markFault(fault)) return;
    fill(outcome, (method === "PUT" && (await conflictOf(error))) || failure(fault.words));
    outcome.scrollIntoView({ block: "nearest" });
  }

  /** The ways on, if someone else has changed or deleted the funnel. @param {Refusal} refusal */
  async function conflictOf(refusal) {
    if (refusal.status === 404) {
      const again = button("create-again", "Create it again", () => save(undefined));
      return choice("Someone deleted this funnel while you were editing it. Your draft is still here.", [again]);
    }
    const theirs = refusal.status === 412 && (await getFunnel(tenant, draft.funnel_id, signal).catch(() => undefined));
    if (!theirs) return undefined;
    return choice("Someone else saved this funnel while you were editing it. Your draft is still here.", [
      h("a", { class: "button", href: location.href, target: "_blank", rel: "opener" }, "See theirs in a new tab"),
      button("keep-mine", "Replace theirs with mine", () => save(theirs.etag)),
      button("take-theirs", "Discard mine", reopen),
    ]);
  }

  const dialog = confirmDeletion(funnelName(draft), () => write("DELETE", saved?.etag, undefined, link("today")));
  const actions = h(
    "div",
    { class: "controls actions" },
    !locked && saveButton,
    h(
      "a",
      { class: "button", href: saved ? link("funnel", { id: params.id }) : link("today") },
      locked ? "Back" : "Cancel",
    ),
    saved &&
      session.role !== "read" &&
      h("a", { id: "copy", class: "button", href: link("edit", { copy: params.id }) }, "Copy"),
    saved && !locked && button("delete", "Delete", () => dialog.showModal(), { class: "danger" }),
  );
  const recount =
    saved &&
    !locked &&
    h(
      "p",
      { class: "footnote" },
      "A change to what is counted recounts the funnel, and its past too where events are stored.",
    );
  const form = h("form", { class: "stack" }, fields, outcome, actions, recount);
  const title = saved ? `${locked ? "Definition of" : "Edit"} ${funnelName(draft)}` : "New funnel";
  refresh();
  const header = h("header", { class: "page" }, h("h1", {}, title));
  return {
    title,
    isDirty: () => !isSettled && JSON.stringify(draft) !== untouched,
    element: h(
      "div",
      { class: "stack" },
      header,
      saved?.problem && failure(`This funnel is set aside, and nothing counts it (${saved.problem}).`),
      locked && h("p", { class: "notice" }, locked),
      h("div", { class: "columns editor" }, form, previewCard.element),
      dialog,
    ),
  };
}

/** @type {(source: Definition | undefined, isNew: boolean) => Definition} */
function draftOf(source, isNew) {
  if (!source) return { funnel_id: "", steps: [{ event_type: "" }, { event_type: "" }], conversion_window: "1d" };
  const copy = structuredClone(source);
  if (!isNew) return copy;
  // Outcome events may trigger messages to people, which a copy must not send a second time.
  const own = { outcomes: undefined, created_at: undefined };
  return { ...copy, ...own, funnel_id: `${source.funnel_id}-copy`, name: `${funnelName(source)} (copy)` };
}

/** @type {(words: string, ways: HTMLElement[]) => HTMLElement} */
const choice = (words, ways) =>
  h("div", { class: "notice warning", role: "alert" }, h("p", {}, words), h("div", { class: "controls" }, ways));

/** @type {(tenant: string, funnel: Definition, task: Task) => Promise<() => HTMLElement>} */
async function previewOf(tenant, funnel, task) {
  /** @type {(last: string) => Query} */
  const upTo = (last) => ({
    tenant_id: tenant,
    funnel,
    count_by: "users",
    time_range: span(plus(last, 1 - PREVIEW_DAYS), last),
  });
  const { day, answer } = await askOfLatestDay(zoneOf(funnel), upTo, task).catch((error) => {
    throw error instanceof Refusal ? new Error(inFormWords(error).words) : error;
  });
  const range = `of the users who entered in the ${PREVIEW_DAYS} days to ${longDay(day)}`;
  return () =>
    h(
      "div",
      {},
      warnings(answer.warnings),
      stat("Conversion", percent(answer.steps.at(-1)?.overall_rate), range),
      funnelBars(funnel, answer),
    );
}

/** @type {(name: string, confirmed: () => unknown) => HTMLDialogElement} */
function confirmDeletion(name, confirmed) {
  const choices = h(
    "form",
    { method: "dialog", class: "controls" },
    h("button", {}, "Keep it"),
    h("button", { id: "confirm", class: "danger", onclick: confirmed }, "Delete"),
  );
  const words = h("p", {}, "Its live counts and Redis keys go with it. The stored events stay.");
  return h(
    "dialog",
    { class: "card", "aria-labelledby": "question" },
    h("h2", { id: "question" }, `Delete “${name}”?`),
    words,
    choices,
  );
}
