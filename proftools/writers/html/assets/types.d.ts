// The data that writers/html/*.py embeds in a page, and the types that the views share.
// `fn` is always an index into `Report.functions`. Times are nanoseconds from the first sample
// of the unfiltered recording, as for --time. NaN in a column means that the value is unknown.

type Scales = [factor: number, symbol: string][];
type Interval = [start: number, end: number];

interface Report {
  functions: {
    /** The full name, followed by its abbreviations. */
    names: string[][];
    /** A name that fits a table and is unique. Empty if it equals the full name. */
    shortNames: string[];
    module: Int32Array;
    colors: string[];
    kinds: string[];
    /** The preference for each function as the one that waited. Empty without waits. */
    waitRanks: number[];
  };
  frames: FrameTable;
  modules: string[];
  files: string[];
  rootColor: string;
  colorLegend: [label: string, color: string][];
  trees: EncodedPaths[];
  events: ProfileEvent[];
  defaultEvent: number;
  defaultTransforms: string[];
  threadGroups: ThreadGroup[];
  labelGroups: ThreadGroup[];
  timeline: TimelineData | null;
  /** `times` are on the clock that `caption` names. */
  heapSize: { times: Float64Array; sizes: Float64Array; caption: string } | null;
  details: [title: string, value: string][];
  /** The lines of each embedded file, by its index in `files`. */
  sources: Record<number, string[]>;
  disassemblies: Disassembly[];
  comparison?: Comparison;
}

interface FrameTable {
  fn: Int32Array;
  /** An index into `Report.files`, or -1. */
  file: Int32Array;
  /** 0 if unknown. */
  line: Int32Array;
  inlined: Int32Array;
  /** An instruction id, or -1. */
  instruction: Int32Array;
}

/** Path `i` repeats `shared[i]` frames of the previous path, and appends `added[i]` frames. */
interface EncodedPaths {
  shared: Int32Array;
  added: Int32Array;
  labels: Uint16Array | Int32Array;
}

interface ProfileEvent {
  name: string;
  unit: string | null;
  unitTitle: string;
  scales: Scales;
  total: number;
  estimated: boolean;
  hasOnlyCalls: boolean;
  tree: number;
  /** Sorted by time. `timeDelta` is in units of `TimelineData.resolution`. */
  samples: {
    path: Int32Array;
    thread: Int32Array;
    weight: Float64Array;
    timeDelta: Int32Array | null;
  };
  /** The costs of the default selection, if the tree cannot give them exactly. */
  costs: FunctionCosts | null;
  idleThreads: number[];
  arcs: ArcTable | null;
  arcLines: LineRow[];
  graph: GraphData;
  statistics: [title: string, value: string][];
  notes: string[];
  omissions: string[];
}

interface FunctionCosts {
  self: Float64Array;
  total: Float64Array;
  calls?: Float64Array | null;
  recursiveCalls?: Float64Array | null;
  cycles?: Float64Array | null;
}

interface ArcTable {
  caller: Int32Array;
  callee: Int32Array;
  cost: Float64Array;
  calls: Float64Array;
}

interface GraphData {
  /** The function of each node. */
  functions: number[];
  /** The edges whose cost includes calls through omitted functions, as `3->7`. */
  residualEdges: string[];
  /** Fill and text colors for evenly spaced fractions of the total. */
  palette: [fill: string, text: string][];
  caption: string;
  svg?: string;
  error?: string;
}

interface ThreadGroup {
  key: string;
  label: string;
  kind: "process" | "name" | "thread" | "label";
  depth: number;
  threads: number[];
}

interface TimelineData {
  start: number;
  end: number;
  resolution: number;
  counters: {
    name: string;
    description: string;
    scales: Scales;
    times: Float64Array;
    values: Float64Array;
  }[];
  marks: { name: string; count: number; spans: [start: number, end: number, text: string][] }[];
}

interface Disassembly {
  functions: number[];
  /** The instruction id of the first row. */
  firstId: number;
  rows: [address: string, text: string, location: string][];
}

interface CostRow {
  fn: number;
  self: number | null;
  total: number | null;
  calls?: number | null;
  recursiveCalls?: number | null;
}

interface LineRow {
  fn: number;
  file: number;
  line: number;
  self: number;
  total: number;
}

/** A node of a tree of callers or callees. */
interface Branch extends CostRow {
  parent: Branch | null;
  depth: number;
  readonly children: Branch[];
}

interface Comparison {
  outcome: "pass" | "inconclusive" | "regression" | null;
  /** A headline, followed by sentences that qualify it. */
  verdict: string[];
  notes: string[];
  /** A column with a width of 0 is hidden. */
  columns: { title: string; width: number }[];
  rows: ComparisonRow[];
  graph: GraphData;
  /** The first six fields have an entry for each rectangle. */
  flame: {
    fn: Int32Array;
    depth: Int32Array;
    start: Float64Array;
    weight: Float64Array;
    colors: string[];
    descriptions: string[];
    legend: [label: string, color: string][];
    functionByLabel: Int32Array;
    paths: import("../../flamegraph/assets/path_search.js").WeightedPaths;
    totals: [before: number, after: number];
  };
}

interface ComparisonRow {
  fn: number;
  cells: [text: string, sortKey: number, className: string][];
  summary: string;
}

interface Column<Row> {
  title: string;
  className: string;
  description?: string;
  width?: number;
  getSortKey?: (row: Row) => number | string;
  renderCell: (row: Row) => HTMLElement;
}

interface State {
  view: string;
  event: number;
  thread: string;
  label: string;
  time: Interval | null;
  transforms: string[];
  fn: number | null;
  search: string;
  /** Settings of single views, such as sort orders, expanded branches and zoom paths. */
  settings: Record<string, string>;
}

interface View<Model> {
  title: string;
  hint: string;
  element: HTMLElement;
  isAvailable?(model: Model): boolean;
  render(model: Model, matches: Uint8Array | null): void;
}
