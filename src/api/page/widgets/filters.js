// Rows of conditions, for a step, an exclusion or a query. They edit their list in place.

import { fill, h } from "../lib/dom.js";
import { OPS } from "../lib/format.js";
import { button, restructuring, select, suggesting } from "./controls.js";

/** @import { Filter, Suggestions } from "../lib/types.js" */

const IDENTITY = new Set([
  "event_id",
  "event_type",
  "tenant_id",
  "user_id",
  "anonymous_id",
  "timestamp",
  "received_at",
]);

/** @type {(names: Record<string, string[]>, name: string) => string[]} */
const under = (names, name) => (Object.hasOwn(names, name) && names[name]) || [];

/**
 * The fields worth offering on these event types: all of them if the types were never seen.
 * @param {Suggestions} seen
 * @param {string[]} types
 */
export function fieldsOf(seen, types) {
  const own = [...new Set(types.flatMap((type) => under(seen.event_types, type)))];
  const fields = own.length ? own : Object.keys(seen.fields);
  return fields.filter(
    (field) => !IDENTITY.has(field) && !fields.some((inner) => inner.startsWith(`${field}.`)) && field !== "properties",
  );
}

/** @type {(seen: Suggestions, field: string) => string[]} */
export const valuesOf = (seen, field) => [field, `properties.${field}`].flatMap((path) => under(seen.fields, path));

/** @param {Filter} filter */
export const isComplete = ({ field, op, value }) =>
  field !== "" && (op.endsWith("exists") || [value ?? ""].flat().some((one) => one !== ""));

/** @param {string} text */
export const commaList = (text) =>
  text
    .split(",")
    .map((part) => part.trim())
    .filter(Boolean);

/** @type {(op: string, text: string) => unknown} */
function valueFor(op, text) {
  if (op.endsWith("exists")) return undefined;
  if (op === "in" || op === "not_in") return commaList(text);
  return /^[gl]te?$/.test(op) && text !== "" && String(Number(text)) === text ? Number(text) : text;
}

/**
 * @param {string} id
 * @param {Filter[]} filters
 * @param {{seen: Suggestions, types: () => string[], changed: () => void}} context
 */
export function filterRows(id, filters, { seen, types, changed }) {
  const element = h("div", { class: "filters" });
  const restructure = restructuring(draw, changed);

  /** @type {(filter: Filter, at: number) => HTMLElement} */
  function filterRow(filter, at) {
    const text = () => [filter.value].flat().join(", ");
    const values = () => valuesOf(seen, filter.field);
    const edit = (/** @type {Partial<Filter>} */ change) => {
      Object.assign(filter, change);
      changed();
    };
    const setOp = (/** @type {string} */ op) =>
      restructure(() => Object.assign(filter, { op, value: valueFor(op, text()) }), `${id}-${at}-op`);
    const hint = filter.op === "in" || filter.op === "not_in" ? "one, another" : "value";
    return h(
      "div",
      { class: "filter" },
      suggesting(
        `${id}-${at}-field`,
        filter.field,
        () => fieldsOf(seen, types()),
        (field) => edit({ field }),
        { placeholder: "field", "aria-label": "Field" },
      ),
      select(`${id}-${at}-op`, Object.entries(OPS), filter.op, setOp, { "aria-label": "Condition" }),
      !filter.op.endsWith("exists") &&
        suggesting(`${id}-${at}-value`, text(), values, (typed) => edit({ value: valueFor(filter.op, typed) }), {
          placeholder: hint,
          "aria-label": "Value",
        }),
      button(`${id}-${at}-remove`, "×", () => restructure(() => filters.splice(at, 1), `${id}-add`), {
        class: "icon",
        "aria-label": "Remove this filter",
      }),
    );
  }

  function draw() {
    const add = () =>
      restructure(() => filters.push({ field: "", op: "eq", value: "" }), `${id}-${filters.length}-field`);
    fill(element, filters.map(filterRow), button(`${id}-add`, "+ Filter", add, { class: "quiet" }));
  }

  draw();
  return element;
}
