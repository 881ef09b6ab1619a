// The entry point of a report.

import { SelectionControls, TRANSFORM_SHORTCUTS } from "./controls.js";
import { report } from "./report.js";
import { SelectionFactory } from "./selection.js";
import { Shell } from "./shell.js";
import { state } from "./state.js";
import { ButterflyView, FlameView } from "./views/flame.js";
import { FunctionsView } from "./views/functions.js";
import { GraphView } from "./views/graph.js";
import { MemoryView } from "./views/memory.js";
import { SourceView } from "./views/source.js";
import { StackChartView } from "./views/stack_chart.js";
import { SummaryView } from "./views/summary.js";
import { TimelineView } from "./views/timeline.js";
import { WaitsView } from "./views/waits.js";

const selectionFactory = new SelectionFactory(report);
const selectionControls = new SelectionControls();

new Shell({
  views: {
    summary: new SummaryView(),
    waits: new WaitsView(),
    memory: new MemoryView(),
    flame: new FlameView(),
    graph: new GraphView(),
    functions: new FunctionsView(),
    butterfly: new ButterflyView(),
    timeline: new TimelineView(),
    stacks: new StackChartView(),
    source: new SourceView(),
  },
  getModel: () => selectionFactory.getSelection(state),
  renderControls: (selection) => selectionControls.render(selection),
  rankFunctions: (selection) => selection.functionRows.map(({ fn }) => fn),
  shortcuts: TRANSFORM_SHORTCUTS,
}).start();
