// The transforms of a report. Each is text such as `focus:12`, so that it fits in the URL.

import { focusFunction, foldRecursion, hideFrames } from "./stack_tree.js";
/** @import { StackTree } from "./stack_tree.js" */

export const MERGE_INLINED = "merge-inlined";
export const FOLD_RECURSION = "fold-recursion";

/**
 * Split `transform` into its kind and the index of its function or module.
 * @param {string} transform
 */
export function parseTransform(transform) {
  const [kind, index] = transform.split(":");
  return { kind, index: Number(index) };
}

/**
 * @param {string} transform
 * @param {Report} report
 */
export function isValidTransform(transform, report) {
  if (transform === MERGE_INLINED || transform === FOLD_RECURSION) return true;
  if (!/^(focus|hide|hide-module):\d+$/.test(transform)) return false;
  const { kind, index } = parseTransform(transform);
  return index < (kind === "hide-module" ? report.modules : report.functions.names).length;
}

/**
 * Add `transform` to `transforms`, or remove it if it is present. A focus replaces another one.
 * @param {string[]} transforms
 * @param {string} transform
 */
export function toggleTransform(transforms, transform) {
  if (transforms.includes(transform)) return transforms.filter((other) => other !== transform);
  if (!transform.startsWith("focus:")) return [...transforms, transform];
  return [...transforms.filter((other) => !other.startsWith("focus:")), transform];
}

/**
 * Apply `transforms` other than MERGE_INLINED in the fixed order of the command-line filters.
 * @param {StackTree} tree
 * @param {string[]} transforms
 * @param {Report} report
 */
export function applyTransforms(tree, transforms, report) {
  const { functions, frames } = report;
  const parsed = transforms.map(parseTransform);
  /** @param {string} kind */
  const getIndices = (kind) =>
    parsed.filter((item) => item.kind === kind).map(({ index }) => index);
  /** @param {number} fn */
  const isElided = (fn) => functions.kinds[fn] === "elided";
  for (const fn of getIndices("focus")) tree = focusFunction(tree, fn);
  const [hiddenFunctions, hiddenModules] = [getIndices("hide"), getIndices("hide-module")];
  if (hiddenFunctions.length || hiddenModules.length) {
    /** @param {number} fn */
    const isHidden = (fn) =>
      !isElided(fn) &&
      (hiddenFunctions.includes(fn) || hiddenModules.includes(functions.module[fn]));
    tree = hideFrames(
      tree,
      Uint8Array.from(frames.fn, (fn) => Number(isHidden(fn))),
      isElided,
    );
  }
  if (transforms.includes(FOLD_RECURSION)) tree = foldRecursion(tree, functions.names.length);
  return tree;
}

/**
 * Attribute each inlined frame's cost to the function that contains its code.
 * @param {StackTree} tree
 * @param {Report} report
 */
export function mergeInlinedFrames(tree, report) {
  return hideFrames(tree, Uint8Array.from(report.frames.inlined), () => false);
}
