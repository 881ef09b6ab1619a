// The prefix tree of all stacks, and the transforms that derive other trees from it.

/** The function index of the root, which stands for all samples. */
export const ROOT = -1;
/** The leaf of a path whose samples a transform has removed. */
export const DROPPED = -1;

/**
 * Nodes are numbered in preorder, so the descendants of `node` are the nodes below `end[node]`.
 * Node 0 is the root. Siblings may belong to the same function.
 */
export class StackTree {
  /**
   * @param {Int32Array} frame The frame of each node.
   * @param {Int32Array} fn The function of each node.
   * @param {Int32Array} parent
   * @param {Int32Array} end
   * @param {Int32Array} leafByPath
   */
  constructor(frame, fn, parent, end, leafByPath) {
    this.size = frame.length;
    this.frame = frame;
    this.fn = fn;
    this.parent = parent;
    this.end = end;
    this.leafByPath = leafByPath;
  }
}

/**
 * @param {EncodedPaths} paths
 * @param {Int32Array} functionByFrame
 */
export function decodeTree({ shared, added, labels }, functionByFrame) {
  const size = labels.length + 1;
  const frame = new Int32Array(size);
  frame.set(labels, 1);
  const fn = new Int32Array(size);
  fn[0] = ROOT;
  const parent = new Int32Array(size);
  const end = new Int32Array(size).fill(size);
  const leafByPath = new Int32Array(shared.length);
  let current = 0;
  let depth = 0;
  let next = 1;
  for (let path = 0; path < shared.length; path++) {
    for (; depth > shared[path]; depth--) {
      end[current] = next;
      current = parent[current];
    }
    for (let count = added[path]; count > 0; count--, depth++) {
      parent[next] = current;
      fn[next] = functionByFrame[frame[next]];
      current = next++;
    }
    leafByPath[path] = current;
  }
  return new StackTree(frame, fn, parent, end, leafByPath);
}

/**
 * Return a mask of the paths that contain `targetFunction`.
 * @param {StackTree} tree
 * @param {number} targetFunction
 */
export function markPathsThrough({ fn, end, size, leafByPath }, targetFunction) {
  const nodeMask = new Uint8Array(size);
  for (
    let node = fn.indexOf(targetFunction);
    node >= 0;
    node = fn.indexOf(targetFunction, end[node])
  ) {
    nodeMask.fill(1, node, end[node]);
  }
  const pathMask = new Uint8Array(leafByPath.length);
  for (let path = 0; path < pathMask.length; path++) {
    if (leafByPath[path] !== DROPPED) pathMask[path] = nodeMask[leafByPath[path]];
  }
  return pathMask;
}

/**
 * Keep the paths that contain `targetFunction`, as --focus does.
 * @param {StackTree} tree
 * @param {number} targetFunction
 */
export function focusFunction(tree, targetFunction) {
  const pathMask = markPathsThrough(tree, targetFunction);
  const leafByPath = tree.leafByPath.map((leaf, path) => (pathMask[path] ? leaf : DROPPED));
  return new StackTree(tree.frame, tree.fn, tree.parent, tree.end, leafByPath);
}

/**
 * Remove the frames in `frameMask`, as --hide does. A hidden leaf's cost moves to its caller.
 * @param {StackTree} tree
 * @param {Uint8Array} frameMask
 * @param {(fn: number) => boolean} isElided Whether `fn` stands for callees that a filter removed.
 */
export function hideFrames(tree, frameMask, isElided) {
  const { size: oldSize, frame: oldFrame, fn: oldFunction, parent: oldParent } = tree;
  const newIndex = new Int32Array(oldSize);
  const frame = new Int32Array(oldSize);
  const fn = new Int32Array(oldSize);
  const parent = new Int32Array(oldSize);
  fn[0] = ROOT;
  let size = 1;
  for (let node = 1; node < oldSize; node++) {
    if (frameMask[oldFrame[node]]) {
      newIndex[node] = newIndex[oldParent[node]];
    } else {
      frame[size] = oldFrame[node];
      fn[size] = oldFunction[node];
      parent[size] = newIndex[oldParent[node]];
      newIndex[node] = size++;
    }
  }
  const end = new Int32Array(size);
  for (let node = size - 1; node >= 0; node--) {
    if (!end[node]) end[node] = node + 1;
    if (!end[parent[node]]) end[parent[node]] = end[node];
  }
  const leafByPath = tree.leafByPath.map((oldLeaf) => {
    if (oldLeaf <= 0) return oldLeaf;
    const leaf = newIndex[oldLeaf];
    const hasNoFrames = leaf === 0 || (parent[leaf] === 0 && isElided(fn[leaf]));
    return hasNoFrames ? DROPPED : leaf;
  });
  const [newFrame, newFunction, newParent] = [frame, fn, parent].map((column) =>
    column.subarray(0, size),
  );
  return new StackTree(newFrame, newFunction, newParent, end, leafByPath);
}

/**
 * Skip from each function's outermost call to its innermost, as --fold-recursion does:
 * A;B;C;B;D becomes A;B;D.
 * @param {StackTree} tree
 * @param {number} functionCount
 */
export function foldRecursion(tree, functionCount) {
  const { size, fn, parent } = tree;
  const newParent = new Int32Array(size);
  // `folded[1..length[depth]]` is the folded stack of the current node's ancestor at `depth`.
  // Each node overwrites one entry of `folded` and of `position`, which its exit restores.
  const folded = new Int32Array(functionCount + 1);
  const position = new Int32Array(functionCount);
  // Only the entries up to the maximum depth are ever touched.
  const ancestors = new Int32Array(size);
  const length = new Int32Array(size);
  const savedEntry = new Int32Array(size);
  const savedPosition = new Int32Array(size);
  let depth = 0;
  for (let node = 1; node < size; node++) {
    for (; ancestors[depth] !== parent[node]; depth--) {
      folded[length[depth]] = savedEntry[depth];
      position[fn[ancestors[depth]]] = savedPosition[depth];
    }
    const previous = position[fn[node]];
    const isRecursive = previous <= length[depth] && fn[folded[previous]] === fn[node];
    const index = isRecursive ? previous : length[depth] + 1;
    depth++;
    ancestors[depth] = node;
    length[depth] = index;
    savedEntry[depth] = folded[index];
    savedPosition[depth] = previous;
    folded[index] = node;
    position[fn[node]] = index;
    newParent[node] = folded[index - 1];
  }
  return reparentNodes(tree, newParent);
}

/**
 * Return `tree` with `newParent` as its edges, without the nodes that no path reaches.
 * @param {StackTree} tree
 * @param {Int32Array} newParent Each entry is less than its index.
 */
function reparentNodes(tree, newParent) {
  const subtreeSize = new Int32Array(tree.size);
  const isReached = new Uint8Array(tree.size);
  for (const leaf of tree.leafByPath) if (leaf !== DROPPED) isReached[leaf] = 1;
  for (let node = tree.size - 1; node > 0; node--) {
    if (subtreeSize[node] || isReached[node]) subtreeSize[newParent[node]] += ++subtreeSize[node];
  }
  const size = subtreeSize[0] + 1;
  const frame = new Int32Array(size);
  const fn = new Int32Array(size);
  const parent = new Int32Array(size);
  const end = new Int32Array(size);
  // A node's entry in `subtreeSize` is not needed after its visit, and becomes its new index.
  const newIndex = subtreeSize;
  newIndex[0] = 0;
  fn[0] = ROOT;
  // While a node's children are being added, its `end` is the index of the next one.
  end[0] = 1;
  for (let node = 1; node < tree.size; node++) {
    if (!subtreeSize[node]) continue;
    const parentIndex = newIndex[newParent[node]];
    const index = end[parentIndex];
    end[parentIndex] += subtreeSize[node];
    newIndex[node] = index;
    frame[index] = tree.frame[node];
    fn[index] = tree.fn[node];
    parent[index] = parentIndex;
    end[index] = index + 1;
  }
  const leafByPath = tree.leafByPath.map((leaf) => (leaf === DROPPED ? leaf : newIndex[leaf]));
  return new StackTree(frame, fn, parent, end, leafByPath);
}
