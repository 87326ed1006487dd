// An answer as a spreadsheet: one row for each step of each segment and cohort.

import { eventName } from "./format.js";

/** @import { Answer, Cohort, StepRow } from "./types.js" */

const COLUMNS = /** @type {const} */ ([
  "users",
  "entries",
  "conversion_rate",
  "overall_rate",
  "entries_in_progress",
  "entries_dropped",
]);

/**
 * Text that a spreadsheet would run as a formula gets an apostrophe, and so stays text.
 * @param {unknown} value
 */
const cell = (value) =>
  typeof value === "string"
    ? `"${value.replace(/^\s*[=+\-@]|^[\t\r]/, "'$&").replaceAll('"', '""')}"`
    : String(value ?? "");

/**
 * @param {Answer} answer
 * @param {string[]} fields those that it is segmented by
 */
export function toCsv(answer, fields) {
  /** @type {(labels: unknown[], date: string, steps: StepRow[]) => unknown[][]} */
  const table = (labels, date, steps) =>
    steps.map((step) => [
      ...labels,
      date,
      step.step_index,
      eventName(step.event_type),
      ...COLUMNS.map((column) => step[column]),
    ]);
  /** @type {(labels: unknown[], group: {steps: StepRow[], cohorts: Cohort[]}) => unknown[][]} */
  const tables = (labels, { steps, cohorts }) => [
    ...table(labels, "(all)", steps),
    ...cohorts.flatMap((cohort) => table(labels, cohort.date, cohort.steps)),
  ];
  const rows = [
    [...fields, "date", "step_index", "event_type", ...COLUMNS],
    ...tables(
      fields.map(() => "(all)"),
      answer,
    ),
    ...answer.segments.flatMap((segment) =>
      tables(
        fields.map((field) => segment[field]),
        segment,
      ),
    ),
  ];
  // The byte order mark makes Excel read UTF-8.
  return new Blob(["\ufeff", ...rows.map((row) => `${row.map(cell).join(",")}\r\n`)], { type: "text/csv" });
}
