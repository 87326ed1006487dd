// Days are "YYYY-MM-DD" strings, local to a funnel's zone.

/** @import { Definition } from "./types.js" */

const DAY = 86_400_000;

/** @param {Definition} funnel */
export const zoneOf = (funnel) => funnel.timezone ?? "UTC";

/** Making a formatter is slow, so each zone's is kept. @type {Map<string, Intl.DateTimeFormat>} */
const clocks = new Map();

/** "YYYY-MM-DD hh:mm" on the zone's clocks. @type {(moment: number | string, timeZone: string) => string} */
function local(moment, timeZone) {
  const clock =
    clocks.get(timeZone) ?? new Intl.DateTimeFormat("sv", { timeZone, dateStyle: "short", timeStyle: "short" });
  clocks.set(timeZone, clock);
  return clock.format(new Date(moment));
}

/** @type {(moment: number | string, zone: string) => string} */
export const dayAt = (moment, zone) => local(moment, zone).slice(0, 10);

/** From 0 to 23. @type {(moment: number | string, zone: string) => number} */
export const hourAt = (moment, zone) => Number(local(moment, zone).slice(11, 13));

/** @type {(day: string, days: number) => string} */
export const plus = (day, days) => new Date(Date.parse(day) + days * DAY).toISOString().slice(0, 10);

/**
 * The range from the start of one day to the end of another.
 * @param {string} first
 * @param {string} [last]
 */
export const span = (first, last = first) => ({ start: first, end: plus(last, 1) });

/** @type {(first: string, last: string, stride: number) => string[]} */
export function daysFrom(first, last, stride) {
  const length = Math.floor((Date.parse(last) - Date.parse(first)) / DAY / stride) + 1;
  return Array.from({ length }, (_, at) => plus(first, at * stride));
}

/** @type {(day: string, options?: Intl.DateTimeFormatOptions) => string} */
export const shortDay = (day, options) =>
  new Date(day)
    .toLocaleDateString("en-GB", { timeZone: "UTC", day: "numeric", month: "short", ...options })
    .replaceAll(" ", "\u00a0");

/** @param {string} day */
export const longDay = (day) => shortDay(day, { weekday: "short", year: "numeric" });
