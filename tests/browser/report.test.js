// Unit tests of the report's modules. tests/writers/test_report.py runs the same cases in Python.

import assert from "node:assert/strict";
import { test } from "node:test";

import { formatPercent, formatWeight } from "../../proftools/writers/common/assets/format.js";
import { abbreviateName } from "../../proftools/writers/common/assets/labels.js";
import { SearchIndex } from "../../proftools/writers/common/assets/search.js";
import { SelectionFactory } from "../../proftools/writers/html/assets/selection.js";
import { formatState, parseState } from "../../proftools/writers/html/assets/url_state.js";
import cases from "../data/report/cases.json" with { type: "json" };

const NAMES = "ABCD";

/** Build a report from the weights of stacks, in which each letter is a function. */
function buildReport(weightByStack) {
  const stacks = Object.keys(weightByStack).sort();
  const shared = stacks.map((stack, index) =>
    [...stack, null].findIndex((name, depth) => name !== stacks[index - 1]?.[depth]),
  );
  const suffixes = stacks.map((stack, index) => [...stack.slice(shared[index])]);
  const labels = suffixes.flat().map((name) => NAMES.indexOf(name));
  const samples = {
    path: stacks.map((_, index) => index),
    thread: stacks.map(() => 0),
    weight: stacks.map((stack) => weightByStack[stack]),
  };
  return {
    functions: {
      names: [...NAMES].map((name) => [name]),
      kinds: Array(4).fill("native"),
      module: [0, 0, 0, 0],
    },
    frames: { fn: Int32Array.of(0, 1, 2, 3) },
    modules: ["app"],
    trees: [{ shared, added: suffixes.map(({ length }) => length), labels }],
    events: [{ tree: 0, samples }, {}],
    defaultEvent: 0,
    defaultTransforms: [],
    threadGroups: [{ key: "name:1:a&b" }],
    labelGroups: [],
    timeline: {},
  };
}

test("formatWeight matches the shared cases", () => {
  for (const [weight, unit, expected] of cases.weights)
    assert.equal(formatWeight(weight, cases.scales[unit]), expected);
});

test("formatPercent matches the shared cases", () => {
  for (const [part, total, expected] of cases.percentages)
    assert.equal(formatPercent(part, total), expected);
});

for (const { name, stacks, focus, hide, fold, expected } of cases.costs) {
  test(`SampleSelection: ${name}`, () => {
    const transforms = [
      fold && "fold-recursion",
      hide && `hide:${NAMES.indexOf(hide)}`,
      focus && `focus:${NAMES.indexOf(focus)}`,
    ].filter(Boolean);
    const { functionRows } = new SelectionFactory(buildReport(stacks)).getSelection({
      event: 0,
      transforms,
    });
    assert.deepEqual(
      Object.fromEntries(functionRows.map(({ fn, self, total }) => [NAMES[fn], [self, total]])),
      expected,
    );
  });
}

test("SearchIndex prefers literal text in names, displayed names, modules and files", () => {
  const index = new SearchIndex([
    { names: ["std::map<int, long>::operator[](int)", "std::map<…>::operator[]"], paths: ["app"] },
    { names: ["memcpy_slow"], paths: ["libc.so.6"] },
    { names: ["memcpy"], paths: ["app", "app.c"] },
    { names: ["libcXsoX6"], paths: [] },
  ]);
  const expectedByQuery = {
    "operator[]": [0],
    "std::map<…>::operator[]": [0],
    "std::m...::operator[]": [0],
    "libc.so.6": [1],
    "app.c": [2],
    "^MEMCPY$": [2],
    "([": [],
  };
  for (const [query, expected] of Object.entries(expectedByQuery)) {
    const mask = index.findMatches(query);
    assert.deepEqual(
      [...mask.keys()].filter((entry) => mask[entry]),
      expected,
      query,
    );
  }
  assert.equal(index.findMatches("MEMCPY", { ignoreCase: false }).includes(1), false);
  assert.equal(index.chooseBestMatch("memcpy", [1, 2]), 2);
  assert.equal(index.chooseBestMatch("memc", [1, 2]), 1);
});

test("abbreviateName keeps the end of a long name", () => {
  assert.equal(abbreviateName(["a::very_long_class_name::run"], 13), "a::v…ame::run");
  assert.equal(abbreviateName(["a::f(int, long)", "a::f"], 12), "a::f");
});

test("parseState restores what formatState stores", () => {
  const report = buildReport({ A: 1 });
  const state = {
    view: "flame",
    event: 1,
    thread: "name:1:a&b",
    label: "",
    time: [1000, 10_000_000_000],
    transforms: ["hide:2", "fold-recursion"],
    fn: 0,
    search: "a+b & #c=100%",
    settings: { "sort.function-list": "-Total" },
  };
  assert.deepEqual(parseState(formatState(state, report), report), state);
});

test("parseState replaces invalid fields by their defaults", () => {
  const report = buildReport({ A: 1 });
  const fragment = "#event=7&thread=9&fn=99&time=3-1&transforms=focus:9,constructor";
  assert.deepEqual(parseState(fragment, report), parseState("", report));
});
