// Creates or changes a funnel, with a preview of the draft on stored events.

import { funnelBars } from "../charts/bars.js";
import { askOfLatestDay, get, getFunnel, pathOf, send } from "../lib/api.js";
import { longDay, plus, span, zoneOf } from "../lib/days.js";
import { fill, h } from "../lib/dom.js";
import { funnelName, percent } from "../lib/format.js";
import { link } from "../lib/url.js";
import { button } from "../widgets/controls.js";
import { definitionForm, tidy } from "../widgets/definition.js";
import { card, empty, failure, loader, stat, warnings } from "../widgets/panel.js";

/** @import { Task } from "../lib/api.js" */
/** @import { Context, Definition, Query, Saved, Suggestions, View } from "../lib/types.js" */

const PREVIEW_DAYS = 14;
const TYPING_MS = 400;

/** @type {(context: Context) => Promise<View>} */
export async function editor({ session, tenant, params, signal }) {
  const source = params.id ?? params.copy;
  /** @type {[Saved | undefined, Suggestions]} */
  const [found, seen] = await Promise.all([
    source ? getFunnel(tenant, source, signal) : undefined,
    get(pathOf(tenant, "suggestions"), signal),
  ]);
  const saved = params.id ? found : undefined;
  const draft = draftOf(found?.definition, !saved);
  const locked =
    session.role === "read"
      ? "Your token may only read."
      : saved?.origin === "file" &&
        "This funnel comes from a file given with --funnels, so it is read-only here. Edit that file, or make a copy.";
  const [preview, outcome] = [loader(signal), h("div")];
  const previewCard = card("preview", "Preview", preview.element);
  let timer = 0;

  function refresh() {
    const funnel = { ...tidy(draft), funnel_id: "", name: undefined };
    funnel.steps = funnel.steps.filter((step) => step.event_type.length);
    void preview.load(funnel, async (task) =>
      funnel.steps.length
        ? previewOf(tenant, funnel, task)
        : () => empty("Choose an event", "Its numbers show here as you build."),
    );
  }

  function changed() {
    clearTimeout(timer);
    timer = setTimeout(refresh, TYPING_MS);
  }

  /** @type {(method: string, body: Definition | undefined, next: string) => Promise<void>} */
  async function write(method, body, next) {
    const path = saved ? pathOf(tenant, "funnels", saved.definition.funnel_id) : pathOf(tenant, "funnels");
    try {
      await send(path, { method, body, headers: saved && { "If-Match": saved.etag }, signal });
      location.assign(next);
    } catch (error) {
      fill(outcome, failure(error));
      outcome.scrollIntoView({ block: "nearest" });
    }
  }

  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    void write(saved ? "PUT" : "POST", tidy(draft), link("funnel", { id: draft.funnel_id }));
  }

  const dialog = confirmDeletion(funnelName(draft), () => write("DELETE", undefined, link("today")));
  const actions = h(
    "div",
    { class: "controls actions" },
    !locked && h("button", { id: "save", class: "primary" }, saved ? "Save changes" : "Create funnel"),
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
  const fields = h(
    "fieldset",
    { class: "stack", disabled: Boolean(locked) },
    definitionForm(draft, { seen, isNew: !saved, changed }),
  );
  const recount =
    saved &&
    !locked &&
    h(
      "p",
      { class: "footnote" },
      "A change to anything but the name starts the live counts afresh. Earlier days then come from stored events.",
    );
  const form = h("form", { class: "stack", onsubmit }, fields, outcome, actions, recount);
  const title = saved ? `${locked ? "Definition of" : "Edit"} ${funnelName(draft)}` : "New funnel";
  refresh();
  const header = h("header", { class: "page" }, h("h1", {}, title));
  return {
    title,
    element: h(
      "div",
      { class: "stack" },
      header,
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
  return isNew ? { ...copy, funnel_id: `${source.funnel_id}-copy`, name: `${funnelName(source)} (copy)` } : copy;
}

/** @type {(tenant: string, funnel: Definition, task: Task) => Promise<() => HTMLElement>} */
async function previewOf(tenant, funnel, task) {
  /** @type {(last: string) => Query} */
  const upTo = (last) => ({
    tenant_id: tenant,
    funnel,
    count_by: "users",
    time_range: span(plus(last, 1 - PREVIEW_DAYS), last),
  });
  const { day, answer } = await askOfLatestDay(zoneOf(funnel), upTo, task);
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
