// The pieces that views are made of: cards, tables, figures and notices.

import { h, steady } from "../lib/dom.js";

/** @import { Child } from "../lib/dom.js" */

/** @typedef {{element: HTMLElement, heading: HTMLElement, setControls: ReturnType<typeof steady>}} Card */

/** @type {(title: string, ...more: Child[]) => HTMLElement} */
export const empty = (title, ...more) =>
  h(
    "div",
    { class: "empty" },
    h("strong", {}, title),
    more.map((line) => line && h("p", {}, line)),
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
