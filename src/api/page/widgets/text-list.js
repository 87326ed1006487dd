// A list of texts with a box for each, so that a text may hold anything, commas too.

import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { button, restructuring, suggesting } from "./controls.js";

/** Of a longer list, only the end is shown. */
const MOST_BOXES = 40;

/**
 * Items that are not typed over keep their type. Pasting several lines adds an item for each.
 * @template T
 * @param {string} id
 * @param {string} label
 * @param {(T | string)[]} items
 * @param {() => string[]} suggest
 * @param {(items: (T | string)[]) => void} set takes those that are not blank
 * @param {{needsOne?: boolean}} [options]
 */
export function textList(id, label, items, suggest, set, { needsOne } = {}) {
  const element = h("div", { id, class: "controls text-list", tabindex: -1 });
  const report = () => set(items.filter((item) => item !== ""));
  const restructure = restructuring(draw, report);

  /** @param {number} at */
  function box(at) {
    const oninput = (/** @type {string} */ text) => {
      items[at] = text;
      report();
    };
    const onpaste = (/** @type {Event} */ event) => {
      const text = /** @type {ClipboardEvent} */ (event).clipboardData?.getData("text") ?? "";
      const lines = text.split(/\r?\n/).filter(Boolean);
      if (lines.length < 2) return;
      event.preventDefault();
      restructure(
        () =>
          (items = items
            .slice(0, at + 1)
            .filter((item) => item !== "")
            .concat(lines, items.slice(at + 1))),
        `${id}-add`,
      );
    };
    const remove = button(`${id}-${at}-remove`, "×", () => restructure(() => items.splice(at, 1), `${id}-add`), {
      class: "icon",
      "aria-label": `Remove this ${label.toLowerCase()}`,
    });
    const props = { required: true, onpaste, "aria-label": label };
    return h("span", { class: "chip" }, suggesting(`${id}-${at}`, String(items[at]), suggest, oninput, props), remove);
  }

  function draw() {
    if (needsOne && !items.length) items.push("");
    const hidden = Math.max(0, items.length - MOST_BOXES);
    const add = () => restructure(() => items.push(""), `${id}-${items.length}`);
    fill(
      element,
      hidden > 0 && h("small", {}, `${count(hidden)} others, which stay as they are, and`),
      [...items.keys()].slice(hidden).map(box),
      button(`${id}-add`, `+ ${label}`, add, { class: "quiet" }),
    );
  }

  draw();
  return element;
}
