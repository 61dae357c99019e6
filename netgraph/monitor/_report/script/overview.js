// Every layer against the steps, coloured by how far its L2 norm has moved since early in the run.

import { linkTo } from "./address.js";
import { clamp, gradient, ramp, themed } from "./colour.js";
import { byId, html } from "./dom.js";
import { figure, periodText, shortened, whole } from "./format.js";
import { known, least } from "./model.js";
import { mergeHint, normText, runKey, trackOf } from "./norms.js";
import { addPlot, periodAt, replacePlots, stepScale, stretchesOf } from "./plot.js";
import { choose, state, watch } from "./state.js";

const DECADES = 6,
  BROKEN = 1000,
  FIRST_NAMED = 3,
  TALLEST = 260;

const growthRamp = () => ramp("#2f6fb5", "#8fb8de", themed("panel"), "#f2b84b", "#d9641e");
const growthShare = (decades) => 0.5 + 0.5 * Math.sign(decades) * (Math.abs(decades) / DECADES) ** 0.7;

/** The median of the first quarter of the periods before any fault. A bias starts near zero. */
function earlySize({ history, run }) {
  const trouble = least(run.roots.filter((each) => each.isFault).map((each) => each.step));
  const calm = history.whole.high.filter((norm, at) => norm > 0 && history.timeline.whole[at][1] < trouble);
  const early = calm.slice(0, Math.floor(calm.length / 4)).sort((a, b) => a - b);
  return early[Math.floor(early.length / 2)] ?? history.start;
}

/** Powers of ten. Growth outweighs shrinking, and a fault that is not finite outweighs both. */
function growthAt(value, { high, notFinite }, at) {
  if (notFinite?.[at] && value.health !== "healthy") return BROKEN;
  const start = (value.earlySize ??= earlySize(value));
  return known(high[at]) && start ? clamp(Math.log10(high[at] / start), -DECADES, DECADES) : 0;
}

const weightOf = (growth) => (growth > 1 ? growth + DECADES : Math.abs(growth));

/** Rows that share a line of pixels are drawn mildest first, so that the worst shows. */
function paintRows(pen, rows, span) {
  const colourAt = growthRamp(),
    red = themed("fault"),
    cells = [],
    stretches = new Map();
  rows.forEach((value, row) => {
    const track = trackOf(value, span);
    if (!stretches.has(track.periods)) stretches.set(track.periods, stretchesOf(track.periods));
    stretches.get(track.periods).forEach((stretch, at) => {
      const growth = growthAt(value, track, at);
      if (Math.abs(growth) > 0.02) cells.push({ growth, stretch, row });
    });
  });
  pen.block(themed("panel"), [pen.plot.scales.x.min, pen.plot.scales.x.max], [0, rows.length]);
  for (const { growth, stretch, row } of cells.sort((a, b) => weightOf(a.growth) - weightOf(b.growth))) {
    pen.block(growth === BROKEN ? red : colourAt(growthShare(growth)), stretch, [row, row + 1]);
  }
}

/** The first fault of each blob, in the order of the steps and then of the net, causes first. */
function onsetsOf(run) {
  const isCause = (finding) => "message" in finding;
  const faults = run.findings
    .filter((each) => each.isFault)
    .sort((a, b) => a.step - b.step || isCause(b) - isCause(a) || a.value.at - b.value.at);
  const firsts = new Map();
  for (const fault of faults) if (!firsts.has(fault.value)) firsts.set(fault.value, fault);
  return [...firsts.values()];
}

function addOverview(parent, run, span) {
  const isWanted = (value) => !state.matches || state.matches.has(state.run.byLabel.get(value.label));
  const rows = run.listed.filter(
    (value) => value.history && /float/.test(value.dtype) && isWanted(value) && (value.box || state.matches),
  );
  if (!rows.length) return;
  const rowAt = (place) => rows[clamp(Math.floor(place), 0, rows.length - 1)];
  const periodLists = [...new Set(rows.map((value) => trackOf(value, span).periods))];
  const height = clamp(rows.length * 13, 40, TALLEST),
    stride = Math.ceil((13 * rows.length) / height);
  const letters = parent.clientWidth > 600 ? 28 : 13;
  const x = { ...stepScale(periodLists), isBare: true };
  const rowOf = new Map(rows.map((value, row) => [value, row]));
  addPlot(parent, {
    name: "overview",
    caption: [
      state.runs.length > 1 && runKey(run),
      span === "closeUp" ? "Close-up, sample by sample" : "The whole run",
    ],
    height: height + 40,
    x,
    y: {
      range: [0, rows.length],
      direction: -1,
      isBare: true,
      ticks: () => rows.map((_, row) => row + 0.5).filter((_, row) => row % stride === 0),
      labels: (places) => places.map((place) => shortened(rowAt(place).label, letters)),
    },
    hint: mergeHint(periodLists.flat()) || "Point at a cell to read it, and click to select its blob.",
    paint(pen) {
      paintRows(pen, rows, span);
      const chosen = rowOf.get(run.byLabel.get(state.value.label));
      if (known(chosen))
        for (const edge of [chosen, chosen + 1]) pen.block(themed("plot"), x.range, [edge, edge]);
      const roots = run.roots.filter((each) => each.isFault).slice(0, 8);
      pen.findings([...roots, ...run.findings.filter((each) => each.kind === "nan").slice(0, 1)]);
      for (const { value, step } of roots) {
        if (rowOf.has(value) && step >= x.range[0] && step <= x.range[1])
          pen.dot(themed("ink"), step, rowOf.get(value) + 0.5, 4);
      }
    },
    read(step, place) {
      const value = rowAt(place),
        track = trackOf(value, span),
        at = periodAt(track.periods, step);
      if (at < 0) return value.label;
      return `${value.label}, ${periodText(track.periods[at])}: ${normText(track, at)}; early on, ${figure(earlySize(value))}`;
    },
    pick: (_, place) => choose(rowAt(place), "overview"),
  });
}

function firstToGo(run) {
  const firsts = onsetsOf(run)
    .slice(0, FIRST_NAMED)
    .flatMap(({ value, kind, step }, at) => [
      at ? ", then " : `First to go${state.runs.length > 1 ? ` in ${run.name}` : ""}: `,
      linkTo(value),
      ` (${kind}, step ${whole(step)})`,
    ]);
  return firsts.length ? [html("p", {}, firsts, ".")] : [];
}

/** Merged periods cannot tell which went first, so the samples around a fault are shown too. */
function needsCloseUp(run) {
  const holdsAFault = ({ closeUp }) =>
    closeUp.length &&
    run.findings.some(({ isFault, step }) => isFault && step >= closeUp[0][0] && step <= closeUp.at(-1)[1]);
  return run.timelines.some(holdsAFault);
}

function drawOverviews() {
  const runs = state.runs.filter((run) => run.hasSteps);
  byId("overview").hidden = !runs.length;
  byId("first-to-go").replaceChildren(...runs.flatMap(firstToGo));
  byId("overview-legend").replaceChildren(
    "L2 norm ÷ its early size: 1e-6",
    html("span", { class: "ramp", style: gradient(growthRamp()) }),
    "1e6",
    html("mark", { class: "fault" }, "not finite"),
  );
  replacePlots(byId("overviews"), () => {
    const charts = ["whole", "closeUp"].flatMap((span) =>
      runs.filter((run) => span === "whole" || needsCloseUp(run)).map((run) => [run, span]),
    );
    const cells = charts.map(() => byId("overviews").appendChild(html("div")));
    charts.forEach(([run, span], at) => addOverview(cells[at], run, span));
  });
}

export function startOverview() {
  watch(["run", "value", "matches", "theme", "size"], drawOverviews);
}
