// Fitting function names into a limited width.

const ELLIPSIS = "\u2026";

/**
 * Return the first of `abbreviations` that fits, or else the truncated last one.
 * @param {string[]} abbreviations A name, followed by successively shorter forms of it.
 * @param {number} maxLength An upper bound that avoids measuring very long names.
 * @param {(text: string) => boolean} fits
 */
export function fitLabel(abbreviations, maxLength, fits) {
  const complete = abbreviations.find((text) => text.length <= 2 * maxLength && fits(text));
  if (complete !== undefined) return complete;
  const prefix = abbreviations[abbreviations.length - 1].slice(0, 2 * maxLength + 2);
  const characters = Array.from(prefix).slice(0, Math.max(0, maxLength - 1));
  while (characters.length && !fits(characters.join("") + ELLIPSIS)) characters.pop();
  // A name whose template arguments are elided may already end in an ellipsis.
  return characters.length > 1 ? characters.join("").replace(/\u2026?$/, ELLIPSIS) : "";
}

/**
 * Return the first of `abbreviations` with at most `maxLength` characters. If there is none, the
 * last one loses its middle, which preserves the method name.
 * @param {string[]} abbreviations
 * @param {number} maxLength
 */
export function abbreviateName(abbreviations, maxLength) {
  const complete = abbreviations.find((text) => text.length <= maxLength);
  if (complete !== undefined) return complete;
  const characters = Array.from(abbreviations[abbreviations.length - 1]);
  const keptLength = Math.max(2, Math.floor(maxLength) - 1);
  if (characters.length <= keptLength) return characters.join("");
  const prefixLength = Math.floor(keptLength / 3);
  const suffix = characters.slice(prefixLength - keptLength);
  return [...characters.slice(0, prefixLength), ELLIPSIS, ...suffix].join("");
}
