// The costs that follow from a stack tree and the self cost of each of its nodes.

import { ROOT } from "./stack_tree.js";
/** @import { StackTree } from "./stack_tree.js" */

/**
 * A branch that merges nodes of a stack tree. Its children are computed on demand.
 * @implements {Branch}
 */
export class StackBranch {
  depth = 0;
  self = 0;
  total = 0;
  /** @type {number[]} The merged nodes. */
  nodes = [];
  /** @type {number[]} In a tree of callers, the node from which each of `nodes` was reached. */
  origins = [];
  /** Origins below this node index are descendants of one that `total` already includes. */
  countedEnd = 0;
  /** @type {StackBranch[] | null} */
  #children = null;

  /**
   * @param {number} fn
   * @param {StackBranch | null} parent
   * @param {(branch: StackBranch, getChild: (fn: number) => StackBranch) => void} expand
   */
  constructor(fn, parent, expand) {
    this.fn = fn;
    this.parent = parent;
    this.expand = expand;
    this.depth = parent ? parent.depth + 1 : 0;
  }

  /** The children in name order. */
  get children() {
    if (!this.#children) {
      /** @type {Map<number, StackBranch>} */
      const childByFunction = new Map();
      this.expand(this, (fn) => {
        let child = childByFunction.get(fn);
        if (!child) childByFunction.set(fn, (child = new StackBranch(fn, this, this.expand)));
        return child;
      });
      this.#children = [...childByFunction.values()].sort((a, b) => a.fn - b.fn);
    }
    return this.#children;
  }
}

export class WeightedTree {
  /**
   * @param {StackTree} tree
   * @param {Float64Array} self The self cost of each node.
   */
  constructor(tree, self) {
    this.tree = tree;
    this.self = self;
    const total = (this.total = self.slice());
    const { parent } = tree;
    for (let node = tree.size - 1; node > 0; node--) {
      if (total[node]) total[parent[node]] += total[node];
    }
  }

  /**
   * Return the costs of groups of frames, such as functions or lines. A sample counts once in a
   * group's total, however often the group occurs in its stack.
   * @param {Int32Array} groupByFrame -1 for a frame in no group.
   * @param {number} groupCount
   */
  computeGroupCosts(groupByFrame, groupCount) {
    const { frame, end, size } = this.tree;
    const { self: nodeSelf, total: nodeTotal } = this;
    const self = new Float64Array(groupCount);
    const total = new Float64Array(groupCount);
    const countedEnd = new Int32Array(groupCount);
    for (let node = 1; node < size; node = nodeTotal[node] ? node + 1 : end[node]) {
      const group = groupByFrame[frame[node]];
      if (group < 0) continue;
      self[group] += nodeSelf[node];
      if (node >= countedEnd[group]) {
        total[group] += nodeTotal[node];
        countedEnd[group] = end[node];
      }
    }
    return { self, total };
  }

  /**
   * Return the cost of the calls among `functions`, at index `caller * functions.length + callee`.
   * `all` includes the calls through other functions, and `direct` does not.
   * @param {number[]} functions
   * @param {number} functionCount
   */
  computeEdgeCosts(functions, functionCount) {
    const { fn, parent, end, size } = this.tree;
    const indexByFunction = new Int32Array(functionCount).fill(-1);
    functions.forEach((member, index) => (indexByFunction[member] = index));
    const edgeCount = functions.length ** 2;
    const [all, direct] = [new Float64Array(edgeCount), new Float64Array(edgeCount)];
    const [allEnd, directEnd] = [new Int32Array(edgeCount), new Int32Array(edgeCount)];
    const nearestIndex = new Int32Array(size).fill(-1);
    for (let node = 1; node < size; node = this.total[node] ? node + 1 : end[node]) {
      const caller = nearestIndex[parent[node]];
      const callee = indexByFunction[fn[node]];
      nearestIndex[node] = callee < 0 ? caller : callee;
      if (caller < 0 || callee < 0) continue;
      const edge = caller * functions.length + callee;
      if (node >= allEnd[edge]) {
        all[edge] += this.total[node];
        allEnd[edge] = end[node];
      }
      if (node >= directEnd[edge] && fn[parent[node]] === functions[caller]) {
        direct[edge] += this.total[node];
        directEnd[edge] = end[node];
      }
    }
    return { all, direct };
  }

  /**
   * Return the tree of callees under the outermost calls of `rootFunction`, which may be ROOT.
   * @param {number} rootFunction
   */
  buildCalleeTree(rootFunction) {
    const { fn, end } = this.tree;
    /** @type {(branch: StackBranch, node: number) => void} */
    const addNode = (branch, node) => {
      branch.nodes.push(node);
      branch.total += this.total[node];
      branch.self += this.self[node];
    };
    const root = new StackBranch(rootFunction, null, (branch, getChild) => {
      for (const node of branch.nodes) {
        for (let child = node + 1; child < end[node]; child = end[child]) {
          if (this.total[child]) addNode(getChild(fn[child]), child);
        }
      }
    });
    for (
      let node = fn.indexOf(rootFunction);
      node >= 0;
      node = fn.indexOf(rootFunction, end[node])
    ) {
      addNode(root, node);
    }
    return root;
  }

  /**
   * Return the tree of callers of `rootFunction`. Each branch has the cost of `rootFunction`
   * under that sequence of callers, with each sample counted once.
   * @param {number} rootFunction
   */
  buildCallerTree(rootFunction) {
    const { fn, parent, end } = this.tree;
    /** @type {(branch: StackBranch, node: number, origin: number) => void} */
    const addNode = (branch, node, origin) => {
      branch.nodes.push(node);
      branch.origins.push(origin);
      branch.self += this.self[origin];
      if (origin >= branch.countedEnd) {
        branch.total += this.total[origin];
        branch.countedEnd = end[origin];
      }
    };
    const root = new StackBranch(rootFunction, null, ({ nodes, origins }, getChild) => {
      nodes.forEach((node, index) => {
        if (parent[node]) addNode(getChild(fn[parent[node]]), parent[node], origins[index]);
      });
    });
    for (
      let node = fn.indexOf(rootFunction);
      node >= 0;
      node = fn.indexOf(rootFunction, node + 1)
    ) {
      if (this.total[node]) addNode(root, node, node);
    }
    return root;
  }

  /** Return all stacks merged from their leaves, with self costs as the totals. */
  buildInvertedTree() {
    const { fn, parent, size } = this.tree;
    const root = new StackBranch(ROOT, null, (branch, getChild) => {
      branch.origins.forEach((origin, index) => {
        const node = branch.parent ? parent[branch.nodes[index]] : origin;
        if (!node) return;
        const child = getChild(fn[node]);
        child.nodes.push(node);
        child.origins.push(origin);
        child.total += this.self[origin];
      });
    });
    for (let node = 1; node < size; node++) if (this.self[node]) root.origins.push(node);
    root.total = this.total[0];
    return root;
  }

  /**
   * Return the cost of the samples that contain a function of `functionMask`.
   * @param {Uint8Array} functionMask
   */
  sumMatchingSamples(functionMask) {
    const { fn, end, size } = this.tree;
    let sum = 0;
    for (let node = 1; node < size; node = functionMask[fn[node]] ? end[node] : node + 1) {
      if (functionMask[fn[node]]) sum += this.total[node];
    }
    return sum;
  }

  /**
   * Return a mask of the nodes that are in `functionMask`, or lead to such a node in `direction`.
   * @param {Uint8Array} functionMask
   * @param {"callers" | "callees"} direction
   */
  markNodesLeadingTo(functionMask, direction) {
    const { fn, parent, size } = this.tree;
    const nodeMask = new Uint8Array(size);
    if (direction === "callers") {
      for (let node = 1; node < size; node++) {
        nodeMask[node] = functionMask[fn[node]] | nodeMask[parent[node]];
      }
    } else {
      for (let node = size - 1; node > 0; node--) {
        if (functionMask[fn[node]] && this.total[node]) nodeMask[node] = 1;
        nodeMask[parent[node]] |= nodeMask[node];
      }
    }
    return nodeMask;
  }
}
