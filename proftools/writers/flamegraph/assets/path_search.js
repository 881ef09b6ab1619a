// The samples that match a search, from all paths of a flame graph, whether drawn or not.

/**
 * `order` holds the differences between the path indices of successive columns. `weights` holds
 * the columns' widths, followed by their costs before and after in a comparison.
 * @typedef {EncodedPaths & {order: Int32Array, weights: Float64Array[]}} WeightedPaths
 */

/**
 * Return the sum of each weight column over the paths with a label in `labelMask`, and the
 * horizontal ranges of those paths with the depth of their first match.
 * @param {WeightedPaths} paths
 * @param {Uint8Array} labelMask
 */
export function findMatchingPaths({ shared, added, labels, order, weights }, labelMask) {
  const matchDepths = new Int32Array(shared.length);
  let offset = 0;
  let depth = 0;
  for (let path = 0; path < shared.length; path++) {
    if (depth > shared[path]) depth = 0;
    for (let index = 0; !depth && index < added[path]; index++) {
      if (labelMask[labels[offset + index]]) depth = shared[path] + index + 1;
    }
    matchDepths[path] = depth;
    offset += added[path];
  }

  const sums = weights.map(() => 0);
  /** @type {{start: number, end: number, depth: number}[]} */
  const ranges = [];
  let start = 0;
  let path = 0;
  weights[0].forEach((width, column) => {
    path += order[column];
    if (matchDepths[path] && width) {
      weights.forEach((values, index) => (sums[index] += values[column]));
      const previous = ranges.at(-1);
      if (previous?.end === start && previous.depth === matchDepths[path]) previous.end += width;
      else ranges.push({ start, end: start + width, depth: matchDepths[path] });
    }
    start += width;
  });
  return { sums, ranges };
}
