// Days are "YYYY-MM-DD" strings, local to a funnel's zone.

/** @import { Definition } from "./types.js" */

const DAY = 86_400_000;

/** @param {Definition} funnel */
export const zoneOf = (funnel) => funnel.timezone ?? "UTC";

/** @type {(moment: number | string, timeZone: string) => string} */
export const dayAt = (moment, timeZone) => new Date(moment).toLocaleDateString("sv", { timeZone });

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

/** @type {Map<string, Intl.DateTimeFormat>} */
const clocks = new Map();

/** The hour on the zone's clocks, from 0 to 23. @type {(moment: number | string, timeZone: string) => number} */
export function hourAt(moment, timeZone) {
  const clock =
    clocks.get(timeZone) ?? new Intl.DateTimeFormat("en-GB", { timeZone, hour: "numeric", hourCycle: "h23" });
  clocks.set(timeZone, clock);
  return Number(clock.format(new Date(moment)));
}
