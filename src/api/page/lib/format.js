// Numbers, times and funnels in words.

import { shortDay } from "./days.js";

/** @import { Definition, Filter, Names, Unit } from "./types.js" */

const MOST_VALUES = 10;

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });

/** @param {number} value */
export const count = (value) => whole.format(value);

/** @param {number} value */
export const compact = (value) => short.format(value);

/** @param {number | null | undefined} rate */
export const percent = (rate) => (typeof rate === "number" ? `${rate === 1 ? 100 : (rate * 100).toFixed(1)}%` : "–");

/** @type {(part: number, of: number) => number | null} */
export const ratio = (part, of) => (of ? part / of : null);

/** @type {(value: number, unit: Unit) => string} */
export const counted = (value, unit) =>
  `${count(value)} ${value === 1 ? { users: "user", entries: "entry" }[unit] : unit}`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${(value / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/**
 * The two largest units of a length of time.
 * @param {number | null | undefined} seconds
 */
export function duration(seconds) {
  if (typeof seconds !== "number") return "–";
  const s = Math.max(0, Math.round(seconds));
  const parts = [
    `${Math.floor(s / 86400)}d`,
    `${Math.floor(s / 3600) % 24}h`,
    `${Math.floor(s / 60) % 60}m`,
    `${s % 60}s`,
  ];
  const first = parts.findIndex((part) => !part.startsWith("0"));
  return first < 0
    ? "0s"
    : parts
        .slice(first, first + 2)
        .filter((part) => !part.startsWith("0"))
        .join(" ");
}

/** @param {string | number} moment */
export function ago(moment) {
  const date = new Date(moment);
  const seconds = (Date.now() - date.getTime()) / 1000;
  return seconds < 7 * 86400 ? `${duration(seconds)} ago` : `on ${shortDay(date.toISOString(), { year: "numeric" })}`;
}

/** @param {Names} names */
export const list = (names) => [names].flat();

/** @param {Names} names */
export const eventName = (names) =>
  list(names)
    .map((name) => (name === "*" ? "any event" : name))
    .join(" or ");

/** @param {string} field */
export const fieldName = (field) => field.replace(/^properties\./, "");

/** @param {Definition} funnel */
export const funnelName = (funnel) => funnel.name || funnel.funnel_id;

/** @param {Definition} funnel */
export const windowOf = (funnel) => funnel.conversion_window ?? `${funnel.conversion_window_hours}h`;

/** Says what takes the user's place in a funnel, if anything does. @param {Definition} funnel */
export const subjectOf = ({ aggregate_by }) =>
  aggregate_by && `each ${list(aggregate_by).map(fieldName).join(" and ")} counts as one user`;

export const WINDOWS = ["30m", "1h", "1d", "7d", "30d"];

/** @type {Record<string, string>} */
export const OPS = {
  eq: "is",
  neq: "is not",
  in: "is one of",
  not_in: "is none of",
  gt: ">",
  gte: "≥",
  lt: "<",
  lte: "≤",
  contains: "contains",
  not_contains: "does not contain",
  starts_with: "starts with",
  ends_with: "ends with",
  regex: "matches",
  not_regex: "does not match",
  exists: "is set",
  not_exists: "is not set",
};

/** @param {unknown} value */
const listItem = (value) => (String(value).includes(",") ? `“${value}”` : String(value));

/** @param {Filter} filter */
export function filterText({ field, op, value }) {
  const values = op.endsWith("exists") ? [] : [value].flat();
  const more = values.length > MOST_VALUES ? ` and ${count(values.length - MOST_VALUES)} more` : "";
  return `${fieldName(field)} ${OPS[op]} ${values.slice(0, MOST_VALUES).map(listItem).join(", ")}${more}`.trim();
}
