// Form controls. Each has an id, by which the focus survives a redraw.

import { h } from "../lib/dom.js";

/** @import { Child, Props } from "../lib/dom.js" */
/** @import { Unit } from "../lib/types.js" */

/** @typedef {[value: string, label: string]} Option */

const TYPING_MS = 500;

/** @type {(label: string, ...control: Child[]) => HTMLElement} */
export const labelled = (label, ...control) => h("label", { class: "field" }, h("span", {}, label), ...control);

/** @type {(id: string, label: Child, onclick: () => void, props?: Props) => HTMLButtonElement} */
export const button = (id, label, onclick, props) => h("button", { id, type: "button", onclick, ...props }, label);

/**
 * One of a few, side by side.
 * @param {string} id
 * @param {string} label
 * @param {Option[]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function toggle(id, label, options, chosen, choose) {
  const buttons = options.map(([value, text]) =>
    button(`${id}-${value}`, text, () => choose(value), { "aria-pressed": String(value === chosen) }),
  );
  return h("div", { class: "toggle", role: "group", "aria-label": label }, buttons);
}

/**
 * @param {string} id
 * @param {Option[]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 * @param {Props} [props]
 */
export function select(id, options, chosen, choose, props) {
  const items = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  const element = h("select", { id, onchange: () => choose(element.value), ...props }, items);
  return element;
}

/** @type {(id: string, value: string, change: (value: string) => void, props?: Props) => HTMLInputElement} */
export function input(id, value, change, props) {
  const element = h("input", {
    id,
    value,
    autocomplete: "off",
    spellcheck: "false",
    oninput: () => change(element.value),
    ...props,
  });
  return element;
}

/**
 * A text box that offers what `suggest` gives at the moment it is entered.
 * @param {string} id
 * @param {string} value
 * @param {() => string[]} suggest
 * @param {(value: string) => void} change
 * @param {Props} [props]
 */
export function suggesting(id, value, suggest, change, props) {
  const options = h("datalist", { id: `${id}-options` });
  const onfocus = () => options.replaceChildren(...suggest().map((text) => h("option", { value: text })));
  return h("span", { class: "suggesting" }, input(id, value, change, { list: options.id, onfocus, ...props }), options);
}

/**
 * @param {string} id
 * @param {string} label
 * @param {boolean} checked
 * @param {(checked: boolean) => void} change
 * @param {string} [title]
 */
export function checkbox(id, label, checked, change, title) {
  const box = h("input", { id, type: "checkbox", checked, onchange: () => change(box.checked) });
  return h("label", { class: "check", title }, box, label);
}

/** @type {(param: string | undefined) => Unit} */
export const unitOf = (param) => (param === "entries" ? "entries" : "users");

/** @type {(unit: Unit, choose: (value: string) => void) => HTMLElement} */
export const unitToggle = (unit, choose) =>
  toggle("unit", "Count", Object.entries({ users: "Users", entries: "Entries" }), unit, choose);

/** @param {Unit} unit */
export const unitHint = (unit) =>
  unit === "entries" &&
  h(
    "p",
    { class: "notice" },
    h("b", {}, "Entries count attempts, not people or orders. "),
    "Each time someone does the first step is an entry, and one later event can complete several of them: " +
      "three visits and then one purchase are three converted entries. So the last step can exceed the purchases made.",
  );

/**
 * Gives the way to add, move or remove a row of a form: change it, redraw, and put the focus where work goes on.
 * @type {(draw: () => void, changed: () => void) => (change: () => unknown, focus: string) => void}
 */
export const restructuring = (draw, changed) => (change, focus) => {
  change();
  draw();
  document.getElementById(focus)?.focus();
  changed();
};

/**
 * Runs an action once the keys have rested, unless the view was left meanwhile.
 * @type {(action: () => void, signal: AbortSignal) => {start: () => void, cancel: () => void}}
 */
export function afterTyping(action, signal) {
  let timer = 0;
  const cancel = () => clearTimeout(timer);
  signal.addEventListener("abort", cancel);
  return {
    cancel,
    start() {
      cancel();
      timer = setTimeout(action, TYPING_MS);
    },
  };
}
