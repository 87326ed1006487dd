// Tells real differences in conversion from chance.

/** @typedef {{tried: number, passed: number}} Trial */

/** @type {(a: Trial, b: Trial) => Trial} */
export const without = (a, b) => ({ tried: a.tried - b.tried, passed: a.passed - b.passed });

/** @type {(a: Trial, b: Trial) => Trial} */
const together = (a, b) => ({ tried: a.tried + b.tried, passed: a.passed + b.passed });

/**
 * By how many standard errors the first rate exceeds the second; 0 where the counts are too small to say.
 * @param {Trial} a
 * @param {Trial} b
 */
export function zScore(a, b) {
  const pooled = (a.passed + b.passed) / (a.tried + b.tried);
  const fewestExpected = Math.min(a.tried, b.tried) * Math.min(pooled, 1 - pooled);
  if (!(fewestExpected >= 5)) return 0;
  return (a.passed / a.tried - b.passed / b.tried) / Math.sqrt(pooled * (1 - pooled) * (1 / a.tried + 1 / b.tried));
}

/**
 * How many scores this far from 0 chance alone would give among so many comparisons.
 * @param {number} z
 * @param {number} comparisons
 */
export function falseAlarms(z, comparisons) {
  // Börjesson and Sundberg's approximation of the normal tail, good to 0.3%.
  const tail =
    Math.exp((-z * z) / 2) / Math.sqrt(2 * Math.PI) / (0.661 * Math.abs(z) + 0.339 * Math.sqrt(z * z + 5.51));
  return 2 * tail * comparisons;
}

/** At the 5% level, over all the comparisons (Bonferroni). @type {(z: number, comparisons: number) => boolean} */
export const isSignificant = (z, comparisons) => falseAlarms(z, comparisons) < 0.05;

/**
 * The run of periods whose rate falls furthest below that of all the others.
 * @param {Trial[]} periods
 */
export function deepestDip(periods) {
  const none = { tried: 0, passed: 0 };
  const total = periods.reduce(together, none);
  let dip = { first: 0, last: 0, z: 0, inside: none, outside: total };
  for (let first = 0; first < periods.length; first++) {
    let inside = none;
    for (const [length, period] of periods.slice(first, first + periods.length / 2).entries()) {
      inside = together(inside, period);
      const outside = without(total, inside);
      const z = zScore(inside, outside);
      if (z <= dip.z) dip = { first, last: first + length, z, inside, outside };
    }
  }
  return dip;
}
