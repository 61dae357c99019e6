// A run's data, with references in place of numbers.

export const GRAVITY = ["unwatched", "healthy", "note", "affected", "fault"];

const MOST_INPUTS = 6;

export const greatest = (numbers, start = -Infinity) => numbers.reduce((a, b) => (b > a ? b : a), start);
export const least = (numbers, start = Infinity) => numbers.reduce((a, b) => (b < a ? b : a), start);
export const known = (number) => number !== null && number !== undefined;

/** The groups around a box, from the inside out. */
export function ancestors(box) {
  const found = [];
  for (let group = box.parent; group; group = group.parent) found.push(group);
  return found;
}

const sharedGroup = (boxes) =>
  ancestors(boxes[0]).find((group) => boxes.every((box) => ancestors(box).includes(group)));

function linkValues(run) {
  for (const value of run.values) {
    Object.assign(value, { run, readers: [], findings: [], health: value.health ?? "unwatched" });
    for (const name of ["error", "localError", "snr"]) {
      if (typeof value[name] === "string") value[name] = Number(value[name].replace("inf", "Infinity"));
    }
    if (value.history) value.history.timeline = run.timelines[value.history.timeline];
  }
  for (const op of run.ops) {
    op.inputs = op.inputs.map((number) => run.values[number]);
    op.outputs = op.outputs.map((number) => run.values[number]);
    for (const value of op.inputs) value.readers.push(op);
    for (const value of op.outputs) value.maker = op;
  }
  for (const finding of run.findings) {
    finding.value = run.values[finding.value];
    finding.value.findings.push(finding);
  }
}

/** A box is a group, an op or one of the net's inputs. Its `values` are all that it stands for. */
function linkBoxes(run) {
  for (const group of run.groups) {
    Object.assign(group, { run, parent: run.groups[group.parent], children: [], values: [], size: 0 });
    group.path = group.parent ? `${group.parent.path}/${group.label}` : "";
  }
  const adopt = (box, parent) => {
    Object.assign(box, { parent, values: [] });
    for (let child = box; child.parent && !child.isPlaced; child = child.parent) {
      child.isPlaced = true;
      child.parent.children.push(child);
    }
    return box;
  };
  for (const op of run.ops.filter((each) => known(each.group))) op.parent = run.groups[op.group];
  const inputs = run.values.filter(
    (value) => value.role === "input" && !value.maker && value.readers.some((op) => op.parent),
  );
  const boxesAt = new Map(inputs.map((value) => [value.readers.find((op) => op.parent), []]));
  for (const value of inputs) boxesAt.get(value.readers.find((op) => op.parent)).push(value);
  for (const op of run.ops.filter((each) => each.parent)) {
    for (const value of boxesAt.get(op) ?? []) {
      // Many inputs, such as a decoder's past keys, would crowd the root, so they stay by their readers.
      const isMinor = inputs.length > MOST_INPUTS || op.parent.label === "updates";
      const home = isMinor ? sharedGroup(value.readers.filter((each) => each.parent)) : run.groups[0];
      value.box = adopt({ input: value, label: value.label }, home);
    }
    adopt(op, op.parent);
    for (const group of ancestors(op)) group.size += 1;
  }
  for (const value of run.values) {
    value.op = value.maker ?? value.readers[0];
    const home = value.maker ?? value.readers.find((op) => op.parent);
    value.box ??= home?.parent ? home : undefined;
    if (value.box) for (const box of [value.box, ...ancestors(value.box)]) box.values.push(value);
  }
}

export function loadRun(run, number) {
  run.number = number;
  linkValues(run);
  linkBoxes(run);
  run.root = run.groups[0];
  run.listed = run.values.filter((value) => value.health !== "unwatched");
  run.byLabel = new Map(run.values.map((value) => [value.label, value]));
  run.has = Object.fromEntries(
    ["count", "error", "localError", "cosine", "snr", "updateRatio", "clipped"].map((name) => [
      name,
      run.listed.some((value) => name in value),
    ]),
  );
  run.hasSteps = run.timelines.some(({ whole: periods }) => periods.length > 1);
  run.roots = run.findings.filter((finding) => "message" in finding);
  return run;
}

/** Where a reader would start: at the first finding, or else at the largest error, the loss or the first layer. */
export function firstChoice(run) {
  if (run.roots[0]?.isFault || (run.roots.length && run.has.error)) return run.roots[0].value;
  if (run.has.error) return run.listed.reduce((a, b) => ((b.error ?? 0) > (a.error ?? 0) ? b : a));
  const shown = run.listed.filter((value) => value.box && value.role === "activation");
  const loss = run.hasSteps && shown.find((value) => /loss/i.test(value.label));
  const layer = shown.find(
    (value) => value.maker?.inputs.some((input) => input.role === "weight") && value.std,
  );
  return loss || layer || shown[0] || run.listed[0] || run.values[0];
}

/** For a value that is folded away, the box of the nearest op that it leads to. */
export function nearestBox(value) {
  const reached = new Set([value]);
  for (const each of reached) {
    if (each.box) return each.box;
    for (const op of each.readers) {
      if (op.parent) return op;
      op.outputs.forEach((output) => reached.add(output));
    }
  }
  return value.maker?.inputs.map((input) => input.box).find(Boolean);
}
