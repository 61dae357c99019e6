// What is chosen. Each view draws itself from this, so that they stay in step.

export const state = { runs: [], run: null, value: null, matches: null, span: "whole" };

const watchers = [];

/** `draw(changes)` is called when one of `keys` changes. */
export function watch(keys, draw) {
  watchers.push({ keys, draw });
}

/** Besides the state's own keys, `changes` can have `theme`, `size` and `from`, the view that asks. */
export function update(changes) {
  for (const key of Object.keys(state)) if (key in changes) state[key] = changes[key];
  for (const { keys, draw } of watchers) if (keys.some((key) => key in changes)) draw(changes);
}

export function choose(value, from = "link") {
  update({ ...(value.run === state.run ? {} : { run: value.run }), value, from });
}
