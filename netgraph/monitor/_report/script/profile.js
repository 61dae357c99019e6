// The size, or the error, of every blob like the selected one, along the net.

import { themed } from "./colour.js";
import { html } from "./dom.js";
import { figure } from "./format.js";
import { known } from "./model.js";
import { addPlot, countingScale } from "./plot.js";
import { sizeScale } from "./scales.js";
import { choose } from "./state.js";

const MASK_SIZE = 1e30;

function measuresOf({ run, role }) {
  if (run.has.error || run.has.localError) {
    const names = Object.entries({ error: "error", localError: "own error" }).filter(
      ([name]) => run.has[name],
    );
    return { title: names.map(([, words]) => words).join(" and "), names, values: run.listed };
  }
  const isLike = (value) =>
    value.role === role &&
    value.box &&
    /float/.test(value.dtype) &&
    (role === "weight" || value.box.parent.label !== "updates");
  // A healthy attention mask would flatten the rest.
  const values = run.listed.filter(
    (value) => isLike(value) && !(value.rms > MASK_SIZE && value.health === "healthy"),
  );
  return { title: `RMS of each ${role}`, names: [["rms", "RMS"]], values };
}

export function addProfile(parent, chosen) {
  const { title, names, values } = measuresOf(chosen);
  if (values.length < 3) return;
  const y = sizeScale(values.flatMap((value) => names.map(([name]) => value[name])));
  const placeOf = (value, name) => (Number.isFinite(value[name]) ? y.to(value[name]) : null);
  const nearest = (at) => values.reduce((a, b) => (Math.abs(b.at - at) < Math.abs(a.at - at) ? b : a));
  const colours = [themed("plot"), themed("affected")],
    [floor, top] = y.range;
  addPlot(parent, {
    name: "profile",
    caption: html("b", {}, `${title[0].toUpperCase()}${title.slice(1)} by op${y.isLog ? ", log scale" : ""}`),
    height: 150,
    x: countingScale(values[0].at - 0.5, values.at(-1).at + 0.5),
    y,
    data: [
      values.map((value) => value.at),
      ...names.map(([name]) => values.map((value) => placeOf(value, name))),
    ],
    series: names.map((_, at) => ({
      stroke: colours[at],
      width: at ? 0 : 1.25,
      points: { show: at > 0, size: 4, fill: colours[at] },
    })),
    hint: `${names.length > 1 ? "The dots are each op's own error. " : ""}Click to select a blob.`,
    paint(pen) {
      const red = themed("fault");
      for (const { at, nans, infs, error, health } of values) {
        if (((nans || infs) && health !== "healthy") || error === Infinity)
          pen.block(red, [at - 0.5, at + 0.5], [top - (top - floor) * 0.04, top]);
      }
      if (values.includes(chosen))
        pen.dot(themed("ink"), chosen.at, placeOf(chosen, names[0][0]) ?? top, 3.5);
    },
    read(at) {
      const value = nearest(at),
        measured = names.filter(([name]) => known(value[name]));
      return [
        `op ${value.at}`,
        value.label,
        ...measured.map(([name, words]) => `${words} ${figure(value[name])}`),
      ].join(", ");
    },
    pick: (at) => choose(nearest(at)),
  });
}
