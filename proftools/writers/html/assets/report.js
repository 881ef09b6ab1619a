// The data embedded in the page, and the names of its functions.

import { abbreviateName } from "../../common/assets/labels.js";
import { decodePayload } from "../../common/assets/payload.js";
import { SearchIndex } from "../../common/assets/search.js";
import { getElement } from "./dom.js";
import { ROOT } from "./stack_tree.js";

/** @type {Report} */
export const report = await decodePayload({
  description: getElement("#description").textContent,
  columns: getElement("#columns").textContent,
});

export const hasModules = report.modules.some(Boolean);

/** @type {(fn: number) => string[]} */
export const getAbbreviations = (fn) => (fn === ROOT ? ["all"] : report.functions.names[fn]);

/** @type {(fn: number) => string} */
export const getFullName = (fn) => getAbbreviations(fn)[0];

/** @type {(fn: number) => string} */
export const getShortName = (fn) => report.functions.shortNames[fn] || getFullName(fn);

/** @type {(fn: number) => string} */
export const getModuleName = (fn) => report.modules[report.functions.module[fn]] ?? "";

/** @type {(fn: number) => string} */
export const getColor = (fn) => report.functions.colors[fn] ?? report.rootColor;

/**
 * Return a name of about `maxLength` characters that keeps the method name, and the number that
 * distinguishes equal short names.
 * @param {number} fn
 * @param {number} maxLength
 */
export function fitName(fn, maxLength) {
  const shortName = getShortName(fn);
  const number = shortName === getFullName(fn) ? "" : (shortName.match(/ #\d+$/)?.[0] ?? "");
  return abbreviateName(getAbbreviations(fn), maxLength - number.length) + number;
}

/** @type {SearchIndex | undefined} */
let searchIndex;

/** Return the search index of the functions, which is built on first use. */
export function getSearchIndex() {
  if (!searchIndex) {
    const { functions, frames, files } = report;
    const entries = functions.names.map((names, fn) => ({
      names: functions.shortNames[fn] ? [...names, functions.shortNames[fn]] : names,
      paths: getModuleName(fn) ? [getModuleName(fn)] : [],
    }));
    frames.file.forEach((file, frame) => {
      const { paths } = entries[frames.fn[frame]];
      if (file >= 0 && !paths.includes(files[file])) paths.push(files[file]);
    });
    searchIndex = new SearchIndex(entries);
  }
  return searchIndex;
}
