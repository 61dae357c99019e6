// A run's data, with references in place of numbers.

export const GRAVITY = ["unwatched", "healthy", "note", "affected", "fault"];

export const greatest = (numbers, start = -Infinity) => numbers.reduce((a, b) => (b > a ? b : a), start);
export const least = (numbers, start = Infinity) => numbers.reduce((a, b) => (b < a ? b : a), start);
export const known = (number) => number !== null && number !== undefined;

/** The groups around a box, from the inside out. */
export function ancestors(box) {
  const found = [];
  for (let group = box.parent; group; group = group.parent) found.push(group);
  return found;
}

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
  for (const value of run.values) {
    const isInput = value.role === "input" && !value.maker;
    if (isInput && value.readers.some((op) => known(op.group))) {
      // A net with hundreds of inputs would crowd its root.
      const home =
        run.groups[value.readers.length === 1 && run.ops.length > 2000 ? value.readers[0].group : 0];
      value.box = adopt({ input: value, label: value.label }, home);
    }
  }
  for (const op of run.ops.filter((each) => known(each.group))) {
    adopt(op, run.groups[op.group]);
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
    ["count", "error", "localError", "cosine", "snr"].map((name) => [
      name,
      run.listed.some((value) => name in value),
    ]),
  );
  run.hasSteps = run.timelines.some(({ whole: periods }) => periods.length > 1);
  run.roots = run.findings.filter((finding) => "message" in finding);
  return run;
}

/** Where a reader would start: at the first finding, or else at the largest error or the last result. */
export function firstChoice(run) {
  if (run.roots[0]?.isFault || (run.roots.length && run.has.error)) return run.roots[0].value;
  if (run.has.error) return run.listed.reduce((a, b) => ((b.error ?? 0) > (a.error ?? 0) ? b : a));
  const shown = run.listed.filter((value) => value.box && value.role === "activation");
  const forward = shown.filter((value) => value.readers.length && value.rms && value.maker?.inputs.length);
  const loss = run.hasSteps && forward.findLast((value) => /loss/i.test(value.label));
  return loss || forward[0] || shown[0] || run.listed[0] || run.values[0];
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
