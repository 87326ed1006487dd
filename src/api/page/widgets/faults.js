// Puts the API's refusal of a definition into the form's words, at the field that it is about.

import { h } from "../lib/dom.js";

/** The control and the label of each key that has one of its own. @type {Record<string, [string, string]>} */
const CONTROLS = {
  funnel_id: ["funnel-id", "Id"],
  name: ["name", "Name"],
  conversion_window: ["window", "Time to finish"],
  conversion_window_hours: ["window", "Time to finish"],
  timezone: ["zone", "Days are counted in"],
  hold_constant: ["held-0", "Held constant"],
  aggregate_by: ["unit-field-0", "Count by"],
  outcomes: ["outcomes", "Outcome events"],
};

/**
 * `steps[1].filters[0].value` is the control `step-1-filter-0-value`, and "Step 2, filter 1".
 * @type {(path: string) => [id: string, label: string] | undefined}
 */
function placeOf(path) {
  const [, list, at = "", filter, key] = /^(\w+?)s\[(\d+)\](?:\.filters\[(\d+)\]\.(\w+))?/.exec(path) ?? [];
  if (!list) return Object.hasOwn(CONTROLS, path) ? CONTROLS[path] : undefined;
  const label = `${list.charAt(0).toUpperCase()}${list.slice(1)} ${Number(at) + 1}`;
  if (filter) return [`${list}-${at}-filter-${filter}-${key}`, `${label}, filter ${Number(filter) + 1}`];
  if (list === "segment") return [`segment-${at}`, label];
  return [path.endsWith("]") ? `${list}-${at}-from_step` : `${list}-${at}-type-0`, label];
}

/**
 * The refusal as a person would say it, and the id of the control at fault if there is one.
 * @type {(refusal: {message: string, field?: string}) => {id?: string, words: string}}
 */
export function inFormWords({ message, field = "" }) {
  const place = placeOf(field.replace(/^funnel\./, ""));
  if (!place) return { words: message };
  const [id, label] = place;
  const problem = id.endsWith("from_step")
    ? "its first step must come before its second, and the funnel must have both"
    : message.slice(`${field}: `.length);
  return { id, words: `${label}: ${problem}` };
}

/**
 * Marks a control, until it is next typed in. Returns whether there is such a control.
 * @type {(fault: {id?: string, words: string}) => boolean}
 */
export function markFault({ id, words }) {
  const control = id ? document.getElementById(id) : null;
  if (!control) return false;
  const note = h("p", { id: "fault", class: "notice error fault", role: "alert" }, words);
  (control.closest(".filter, .rule, .fields, .controls, .check") ?? control).after(note);
  control.ariaInvalid = "true";
  control.setAttribute("aria-describedby", note.id);
  control.addEventListener("input", clearFault, { once: true });
  control.focus();
  return true;
}

export function clearFault() {
  document.getElementById("fault")?.remove();
  document.querySelector("[aria-invalid]")?.removeAttribute("aria-invalid");
}
