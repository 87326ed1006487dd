// Rows of conditions, for a step, an exclusion or a query. They edit their list in place.

import { fill, h } from "../lib/dom.js";
import { OPS } from "../lib/format.js";
import { button, restructuring, select, suggesting } from "./controls.js";
import { textList } from "./text-list.js";

/** @import { Filter, Suggestions } from "../lib/types.js" */

const EQUALITIES = new Set(["eq", "neq", "in", "not_in"]);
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

/** The value in the shape that an op takes. @type {(op: string, value: unknown) => unknown} */
function valueFor(op, value) {
  const values = [value ?? ""].flat();
  if (op.endsWith("exists")) return undefined;
  if (op === "in" || op === "not_in" || (EQUALITIES.has(op) && values.length > 1)) return values;
  const [first = ""] = values;
  return /^[gl]te?$/.test(op) && first !== "" && String(Number(first)) === first ? Number(first) : first;
}

/**
 * What was probably meant by a text that will equal nothing: `DE` for `de`, or the number 49 for `49.00`.
 * @type {(value: unknown, known: string[]) => {why: string, meant: string | number} | undefined}
 */
function nearMiss(value, known) {
  if (typeof value !== "string" || known.includes(value)) return undefined;
  const alike = known.find((text) => text.toLowerCase() === value.trim().toLowerCase());
  if (alike) return { why: `Letter case and spaces count, and events have “${alike}”.`, meant: alike };
  if (!/^-?\d{1,9}\.\d{0,5}0$/.test(value)) return undefined;
  return { why: `As text, “${value}” does not equal the number ${Number(value)}.`, meant: Number(value) };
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
    const row = `${id}-${at}`;
    const hint = h("p", { class: "hint" });
    const values = () => valuesOf(seen, filter.field);

    function showHint() {
      const typed = EQUALITIES.has(filter.op) ? [filter.value].flat() : [];
      const known = values();
      const miss = typed.find((value) => nearMiss(value, known));
      const { why, meant } = nearMiss(miss, known) ?? {};
      const mend = () => (filter.value = valueFor(filter.op, typed.with(typed.indexOf(miss), meant)));
      fill(hint, why && [why, button(`${row}-mend`, `Use ${meant}`, () => restructure(mend, `${row}-op`))]);
    }

    /** @param {Partial<Filter>} change */
    function edit(change) {
      Object.assign(filter, change);
      showHint();
      changed();
    }

    const setOp = (/** @type {string} */ op) =>
      restructure(() => Object.assign(filter, { op, value: valueFor(op, filter.value) }), `${row}-op`);
    const setValue = (/** @type {string} */ typed) => edit({ value: valueFor(filter.op, typed) });
    const props = { required: true, placeholder: "value", "aria-label": "Value" };
    const value = Array.isArray(filter.value)
      ? textList(`${row}-value`, "Value", [...filter.value], values, (value) => edit({ value }), { needsOne: true })
      : suggesting(`${row}-value`, String(filter.value ?? ""), values, setValue, props);
    showHint();
    return h(
      "div",
      { class: "filter" },
      suggesting(
        `${row}-field`,
        filter.field,
        () => fieldsOf(seen, types()),
        (field) => edit({ field }),
        { required: true, placeholder: "field", "aria-label": "Field" },
      ),
      select(`${row}-op`, Object.entries(OPS), filter.op, setOp, { "aria-label": "Condition" }),
      !filter.op.endsWith("exists") && value,
      button(`${row}-remove`, "×", () => restructure(() => filters.splice(at, 1), `${id}-add`), {
        class: "icon",
        "aria-label": "Remove this filter",
      }),
      hint,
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
