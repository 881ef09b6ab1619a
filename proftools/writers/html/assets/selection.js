// The selected samples of a report. Every view takes its numbers from one SampleSelection.

import { formatPercent, formatWeight } from "../../common/assets/format.js";
import { ArcGraph, convertUnknownToNull } from "./arc_graph.js";
import { DROPPED, decodeTree } from "./stack_tree.js";
import { MERGE_INLINED, applyTransforms, mergeInlinedFrames } from "./transforms.js";
import { WeightedTree } from "./weighted_tree.js";
/** @import { StackTree } from "./stack_tree.js" */

/** @typedef {Pick<State, "event" | "thread" | "label" | "time" | "transforms">} Criteria */

const MAX_CACHED_TREES = 4;

/** Creates the selections of one report, and caches what they have in common. */
export class SelectionFactory {
  /** @type {Map<string, StackTree>} In order of last use. */
  #trees = new Map();
  /** @type {Map<ProfileEvent, Float64Array>} */
  #times = new Map();
  /** @type {SampleSelection | null} */
  #current = null;

  /** @param {Report} report */
  constructor(report) {
    this.report = report;
  }

  /**
   * Return the selection for `criteria`, which is the same object while they do not change.
   * @param {Criteria} criteria
   */
  getSelection({ event, thread, label, time, transforms }) {
    const criteria = { event, thread, label, time, transforms };
    if (!this.#current || JSON.stringify(criteria) !== JSON.stringify(this.#current.criteria)) {
      this.#current = new SampleSelection(this, criteria);
    }
    return this.#current;
  }

  /**
   * @param {number} treeIndex
   * @param {string[]} transforms
   * @returns {StackTree}
   */
  getTree(treeIndex, transforms) {
    const key = [treeIndex, ...transforms].join();
    const tree = this.#trees.get(key) ?? this.#buildTree(treeIndex, transforms);
    this.#trees.delete(key);
    this.#trees.set(key, tree);
    if (this.#trees.size > MAX_CACHED_TREES) this.#trees.delete([...this.#trees.keys()][0]);
    return tree;
  }

  /**
   * @param {number} treeIndex
   * @param {string[]} transforms
   */
  #buildTree(treeIndex, transforms) {
    const { report } = this;
    if (!transforms.length) return decodeTree(report.trees[treeIndex], report.frames.fn);
    const baseTransforms = transforms.filter((transform) => transform === MERGE_INLINED);
    if (baseTransforms.length === transforms.length) {
      return mergeInlinedFrames(this.getTree(treeIndex, []), report);
    }
    return applyTransforms(this.getTree(treeIndex, baseTransforms), transforms, report);
  }

  /**
   * Return the time of each sample of `event`, or null if it has no timestamps.
   * @param {ProfileEvent} event
   */
  getTimes(event) {
    const { timeDelta } = event.samples;
    const { timeline } = this.report;
    if (!timeDelta || !timeline) return null;
    let times = this.#times.get(event);
    if (!times) {
      times = new Float64Array(timeDelta.length);
      let time = timeline.start;
      for (let sample = 0; sample < times.length; sample++) {
        times[sample] = time += timeDelta[sample] * timeline.resolution;
      }
      this.#times.set(event, times);
    }
    return times;
  }
}

/** One event's samples in some threads and a time range, with transformed stacks. */
export class SampleSelection {
  /** @type {SampleSelection | null} */
  #withInlinedFrames = null;

  /**
   * @param {SelectionFactory} factory
   * @param {Criteria} criteria
   */
  constructor(factory, criteria) {
    const { report } = factory;
    this.factory = factory;
    this.criteria = criteria;
    const event = (this.event = report.events[criteria.event]);
    this.tree = factory.getTree(event.tree, event.arcs ? [] : criteria.transforms);
    this.times = factory.getTimes(event);
    this.threadGroup = report.threadGroups.find(({ key }) => key === criteria.thread);
    const labelGroup = report.labelGroups.find(({ key }) => key === criteria.label);
    /** The threads with the selected label, or null for all. */
    this.labeledThreads = labelGroup ? new Set(labelGroup.threads) : null;
    /** The selected threads, or null for all. */
    this.threads = this.threadGroup
      ? new Set(
          this.threadGroup.threads.filter((thread) => this.labeledThreads?.has(thread) ?? true),
        )
      : this.labeledThreads;
    this.isDefault =
      !this.threads && !criteria.time && `${criteria.transforms}` === `${report.defaultTransforms}`;

    this.weightedTree = new WeightedTree(this.tree, this.#sumSelfCosts());
    this.total = this.weightedTree.total[0];
    /** @type {FunctionCosts} */
    this.costs =
      event.costs && (this.isDefault || event.arcs)
        ? event.costs
        : this.weightedTree.computeGroupCosts(report.frames.fn, report.functions.names.length);
    /** By descending self cost. */
    this.functionRows = this.#buildFunctionRows();
    /** The source of the trees of callers and callees in tables. */
    this.callGraph = event.arcs
      ? new ArcGraph(event.arcs, this.costs, this.functionRows)
      : this.weightedTree;
  }

  /** @param {number} sample */
  isInTimeRange(sample) {
    const { time } = this.criteria;
    return !time || !this.times || (this.times[sample] >= time[0] && this.times[sample] < time[1]);
  }

  /** @param {number} sample */
  isInThreads(sample) {
    return !this.threads || this.threads.has(this.event.samples.thread[sample]);
  }

  /**
   * Return the leaf node of `sample`, or DROPPED if a transform has removed it.
   * @param {number} sample
   */
  getLeaf(sample) {
    return this.tree.leafByPath[this.event.samples.path[sample]];
  }

  #sumSelfCosts() {
    const { path, weight } = this.event.samples;
    const { leafByPath, size } = this.tree;
    // Summing by path first makes the accesses to the much larger array of nodes sequential.
    const pathCosts = new Float64Array(leafByPath.length);
    for (let sample = 0; sample < weight.length; sample++) {
      if (this.isInTimeRange(sample) && this.isInThreads(sample))
        pathCosts[path[sample]] += weight[sample];
    }
    const selfCosts = new Float64Array(size);
    for (let index = 0; index < pathCosts.length; index++) {
      if (leafByPath[index] !== DROPPED) selfCosts[leafByPath[index]] += pathCosts[index];
    }
    return selfCosts;
  }

  #buildFunctionRows() {
    const { self, total, calls, recursiveCalls } = this.costs;
    const rows = [];
    for (const [fn, kind] of this.factory.report.functions.kinds.entries()) {
      const hasCost = this.event.arcs ? !Number.isNaN(total[fn]) : Boolean(total[fn]);
      if (kind === "elided" || !hasCost) continue;
      rows.push({
        fn,
        self: self[fn],
        total: total[fn],
        calls: convertUnknownToNull(calls?.[fn]),
        recursiveCalls: convertUnknownToNull(recursiveCalls?.[fn]),
      });
    }
    return rows.sort(
      (a, b) => b.self - a.self || b.total - a.total || (b.calls ?? 0) - (a.calls ?? 0),
    );
  }

  /**
   * Return the cost of each of `groups` in the selected time range, whichever thread is selected.
   * @param {ThreadGroup[]} groups
   * @param {Set<number> | null} eligibleThreads The threads that count, or null for all.
   */
  sumThreadGroups(groups, eligibleThreads) {
    const { thread, weight } = this.event.samples;
    /** @type {number[]} */
    const totals = [];
    for (let sample = 0; sample < weight.length; sample++) {
      if (this.getLeaf(sample) !== DROPPED && this.isInTimeRange(sample)) {
        totals[thread[sample]] = (totals[thread[sample]] ?? 0) + weight[sample];
      }
    }
    return groups.map(({ threads }) =>
      threads
        .filter((member) => eligibleThreads?.has(member) ?? true)
        .reduce((sum, member) => sum + (totals[member] ?? 0), 0),
    );
  }

  /**
   * Return this selection with other values for some criteria.
   * @param {Partial<Criteria>} changes
   */
  derive(changes) {
    return new SampleSelection(this.factory, { ...this.criteria, ...changes });
  }

  /**
   * This selection without MERGE_INLINED. Line costs need it, as in prof-top --lines.
   * @returns {SampleSelection}
   */
  get withInlinedFrames() {
    const transforms = this.criteria.transforms.filter((transform) => transform !== MERGE_INLINED);
    if (transforms.length === this.criteria.transforms.length) return this;
    return (this.#withInlinedFrames ??= this.derive({ transforms }));
  }

  /** @param {number} fn */
  getCycle(fn) {
    return convertUnknownToNull(this.costs.cycles?.[fn]);
  }

  /**
   * Format `weight` as a percentage of the event's unfiltered total, as prof-top does.
   * @param {number} weight
   */
  formatPercent(weight) {
    return formatPercent(weight, this.event.total);
  }

  /** @param {number} weight */
  formatWeight(weight) {
    return formatWeight(weight, this.event.scales);
  }

  /** @param {number} weight */
  formatCost(weight) {
    return `${this.formatPercent(weight)} (${this.formatWeight(weight)})`;
  }

  /** The prefix of a function's total if it is estimated from call counts. */
  get totalPrefix() {
    return this.event.estimated ? "≈ " : "";
  }

  /** The prefix of the cost of a call path, which arcs never state. */
  get pathPrefix() {
    return this.event.arcs ? "≈ " : this.totalPrefix;
  }
}
