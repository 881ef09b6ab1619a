// Number formats. tests/data/report/cases.json ties them to those of model/units.py.

// From this fraction of a unit on, three significant digits round up to 1.
const ROUND_UP_FRACTION = 0.9995;
const GROUPED_FORMAT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 20 });
const COMPACT_FORMAT = new Intl.NumberFormat("en-US", {
  notation: "compact",
  maximumSignificantDigits: 3,
});

/** @type {(value: number, min: number, max: number) => number} */
export const clamp = (value, min, max) => Math.max(min, Math.min(max, value));

/**
 * Format like `toFixed`, but round an exact half to the even digit, as Python does.
 * @param {number} value
 * @param {number} digits
 */
function formatFixed(value, digits) {
  const isHalf = Math.abs(value * 2 ** (digits + 1)) % 2 === 1;
  const even = (2 * Math.round((value * 10 ** digits) / 2)) / 10 ** digits;
  return (isHalf ? even : value).toFixed(digits);
}

/**
 * Format `value` with three significant digits, or as an integer if it is large.
 * @param {number} value
 */
export function formatNumber(value) {
  const digits = value ? clamp(2 - Math.floor(Math.log10(Math.abs(value))), 0, 20) : 0;
  return GROUPED_FORMAT.format(Number(formatFixed(value, digits)));
}

/**
 * Format `value` for a narrow column: from a million on, as `12.3M`.
 * @param {number} value
 */
export function formatCompact(value) {
  return Math.abs(value) < 1e6 ? formatNumber(value) : COMPACT_FORMAT.format(value);
}

/**
 * @param {number} weight
 * @param {[number, string][]} scales Pairs of a factor and a symbol, the largest unit first.
 */
export function formatWeight(weight, scales) {
  if (!weight) return "0";
  // 1,023.7 B is below 1 KiB, whereas 999.6 µs rounds up to 1 ms.
  const minValue = scales[0][1].endsWith("B") ? 1 : ROUND_UP_FRACTION;
  const [factor, symbol] =
    scales.find(([factor]) => Math.abs(weight) * factor >= minValue) ?? scales[scales.length - 1];
  const isSingularNoun = weight === 1 && symbol.length > 3;
  const unit = isSingularNoun ? symbol.replace(/s$/, "") : symbol;
  return `${formatNumber(weight * factor)} ${unit}`.trim();
}

/**
 * @param {number} part
 * @param {number} total
 */
export function formatPercent(part, total) {
  // Floating-point error would round two sums of 15.625% in different directions.
  const percent = total ? Number(((100 * part) / total).toPrecision(12)) : 0;
  return percent > 0 && percent < 0.005 ? "<0.01%" : `${formatFixed(percent, 2)}%`;
}

/** @param {number} nanoseconds */
export function formatSeconds(nanoseconds) {
  return `${(nanoseconds / 1e9).toFixed(9).replace(/\.?0+$/, "")} s`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}
