// The costs of source lines and instructions in a selection, as prof-top computes them.

/** @import { SampleSelection } from "./selection.js" */

/**
 * Return the lines that have cost: of `targetFunction`, or of all functions if it is null.
 * If several functions share a line, the frame with the largest total names its row.
 * @param {SampleSelection} selection
 * @param {number | null} targetFunction
 * @returns {LineRow[]}
 */
export function computeLineRows(selection, targetFunction) {
  const { frames, functions } = selection.factory.report;
  if (selection.event.arcs) {
    return selection.event.arcLines.filter(({ fn }) => (targetFunction ?? fn) === fn);
  }
  const { weightedTree } = selection.withInlinedFrames;
  const frameIds = frames.fn.map((_, frame) => frame);
  const frameTotals =
    targetFunction === null ? weightedTree.computeGroupCosts(frameIds, frameIds.length).total : [];
  /** @type {Map<string, number>} */
  const lineByKey = new Map();
  /** @type {number[]} */
  const frameByLine = [];
  const lineByFrame = frames.fn.map((fn, frame) => {
    if (!frames.line[frame] || frames.file[frame] < 0 || (targetFunction ?? fn) !== fn) return -1;
    const key = `${functions.module[fn]} ${frames.file[frame]} ${frames.line[frame]}`;
    const line = lineByKey.get(key) ?? lineByKey.size;
    lineByKey.set(key, line);
    frameByLine[line] ??= frame;
    if (frameTotals[frame] > frameTotals[frameByLine[line]]) frameByLine[line] = frame;
    return line;
  });
  const { self, total } = weightedTree.computeGroupCosts(lineByFrame, frameByLine.length);
  return frameByLine
    .map((frame, line) => ({
      fn: frames.fn[frame],
      file: frames.file[frame],
      line: frames.line[frame],
      self: self[line],
      total: total[line],
    }))
    .filter((row) => row.total)
    .sort((a, b) => b.self - a.self || b.total - a.total);
}

/**
 * Return the self cost and the total of each row of `disassembly`.
 * @param {SampleSelection} selection
 * @param {Disassembly} disassembly
 */
export function computeInstructionCosts(selection, { firstId, rows }) {
  const rowByFrame = selection.factory.report.frames.instruction.map((id) =>
    id >= firstId && id < firstId + rows.length ? id - firstId : -1,
  );
  return selection.withInlinedFrames.weightedTree.computeGroupCosts(rowByFrame, rows.length);
}
