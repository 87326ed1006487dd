// Every funnel of the tenant as it stands today. The list follows what anyone saves.

import { get, pathOf, repeat, send } from "../lib/api.js";
import { fill, h, steady } from "../lib/dom.js";
import { count, funnelName } from "../lib/format.js";
import { change, link } from "../lib/url.js";
import { button, input, unitHint, unitOf, unitToggle } from "../widgets/controls.js";
import { empty, warnings } from "../widgets/panel.js";
import { funnelCard } from "./today-card.js";

/** @import { Context, FunnelList, Saved, Status, View } from "../lib/types.js" */
/** @import { Params } from "../lib/url.js" */

const LIST_REFRESH_MS = 2000;
const STATUS_REFRESH_MS = 5000;
const CARDS_AT_A_TIME = 12;

/** @type {(context: Context) => Promise<View>} */
export async function today({ session, tenant, params: first, signal }) {
  const listing = await send(pathOf(tenant, "funnels"), { signal });
  let etag = listing.headers.get("ETag") ?? "";
  /** @type {FunnelList} */
  let list = await listing.json();
  let params = first;
  let mostCards = CARDS_AT_A_TIME;
  /** By the funnel's ETag and the unit. @type {Map<string, {element: HTMLElement, stop: AbortController}>} */
  let cards = new Map();

  const [units, hint, setAside] = [h("div"), h("div"), h("div", { id: "set-aside" })];
  const more = h("div", { class: "more" });
  const grid = h("div", { class: "cards" });
  const search = input("search", "", (q) => change({ q }, "replace"), {
    type: "search",
    placeholder: "Find a funnel",
    "aria-label": "Find a funnel",
  });
  const create =
    session.role !== "read" && h("a", { id: "new-funnel", class: "button primary", href: link("edit") }, "New funnel");

  /** Keeps the cards that are still wanted, with their numbers. */
  function drawCards() {
    const unit = unitOf(params.unit);
    const words = (params.q ?? "").toLowerCase();
    const found = list.funnels.filter(({ definition: funnel }) =>
      `${funnel.name ?? ""} ${funnel.funnel_id}`.toLowerCase().includes(words),
    );
    const unwanted = cards;
    cards = new Map();
    for (const saved of found.slice(0, mostCards)) {
      const key = saved.etag + unit;
      const stop = new AbortController();
      const stopped = AbortSignal.any([signal, stop.signal]);
      cards.set(key, unwanted.get(key) ?? { element: funnelCard(tenant, saved, unit, stopped), stop });
      unwanted.delete(key);
    }
    unwanted.forEach(({ stop }) => stop.abort());

    const invitation =
      "A funnel is a few events that you hope users do in order, such as visit, add to cart and purchase.";
    const none = list.funnels.length ? empty("No funnel has that name") : empty("No funnels yet", invitation);
    fill(grid, found.length ? [...cards.values()].map(({ element }) => element) : none);
    const left = found.length - cards.size;
    fill(more, left > 0 && button("more", `Show more (${count(left)} left)`, showMore));
    fill(setAside, list.set_aside?.slice(0, CARDS_AT_A_TIME).map(setAsideNotice));
  }

  function showMore() {
    mostCards += CARDS_AT_A_TIME;
    drawCards();
  }

  /** @param {Params} next */
  function update(next) {
    params = next;
    mostCards = CARDS_AT_A_TIME;
    if (document.activeElement !== search) search.value = params.q ?? "";
    fill(
      units,
      unitToggle(unitOf(params.unit), (unit) => change({ unit })),
    );
    fill(hint, unitHint(unitOf(params.unit)));
    drawCards();
  }

  async function followList() {
    const response = await send(pathOf(tenant, "funnels"), { headers: { "If-None-Match": etag }, signal });
    if (response.status === 304) return;
    list = await response.json();
    etag = response.headers.get("ETag") ?? "";
    drawCards();
  }

  // The shell tells of a silent server, and each card of its own failure.
  void repeat(LIST_REFRESH_MS, signal, () => followList().catch(() => undefined));
  const heading = h(
    "div",
    {},
    h("h1", {}, "Today"),
    h("p", { class: "sub" }, "Those who entered each funnel since midnight, and how far they have got."),
  );
  const header = h("header", { class: "page" }, heading, h("div", { class: "controls" }, search, units, create));
  const pipeline = session.role === "admin" && pipelineWarnings(signal);
  return {
    title: "Today",
    element: h("div", { class: "stack" }, header, pipeline, setAside, hint, grid, more),
    update,
  };
}

/** What is wrong with the stream itself, as when nearly all its records are rejected. @param {AbortSignal} signal */
function pipelineWarnings(signal) {
  const element = h("div", { id: "pipeline" });
  const show = steady(element);
  void repeat(STATUS_REFRESH_MS, signal, async () => {
    const status = /** @type {Status | undefined} */ (await get("status", signal).catch(() => undefined));
    if (status) show(status.warnings, () => warnings(status.warnings));
  });
  return element;
}

/** @param {Saved} saved */
function setAsideNotice({ definition, problem }) {
  const name = h("b", {}, funnelName(definition));
  const edit = h("a", { href: link("edit", { id: definition.funnel_id }) }, "Open it");
  return h("p", { class: "notice error" }, name, ` is set aside, and nothing counts it (${problem}). `, edit);
}
