// How a blob's values are spread: a histogram of one sample, or a column for each period.

import { ramp, runTone, themed } from "./colour.js";
import { html, offer } from "./dom.js";
import { figure, percent, periodText, whole } from "./format.js";
import { greatest, known, least } from "./model.js";
import { faultsAround, mergeHint } from "./norms.js";
import { addPlot, periodAt, stepScale, stretchesOf } from "./plot.js";
import { linearScale, signedLogScale } from "./scales.js";
import { state, update } from "./state.js";

const ZERO_EDGE = 512,
  BINS = 56;

/** The reader's choice, which holds for one blob. */
let valueScaleChoice = {};

/** Bucket edges in ascending order: zero in the middle, and two buckets to each power of two. */
function bucketEdge(index) {
  const bits = Math.min(Math.abs(index - ZERO_EDGE) * 2 ** 22, 0x7f7fffff);
  return Math.sign(index - ZERO_EDGE) * new Float32Array(new Uint32Array([bits]).buffer)[0];
}

/** A period's buckets as [low, high, weight], within its extremes. */
function bucketsAt({ buckets = [], levels = "", mins, maxes }, period) {
  const bytes = atob(levels),
    start = bytes.length > buckets.length ? period * buckets.length : 0;
  const inside = (edge) => Math.min(Math.max(edge, mins[period]), maxes[period]);
  let index = 0;
  return buckets
    .map((gap, at) => [
      inside(bucketEdge((index += gap))),
      inside(bucketEdge(index + 1)),
      bytes.charCodeAt(start + at) ** 2,
    ])
    .filter(([, , weight]) => weight);
}

/** Shares of the whole, in even bins of the scale. A bucket's weight is spread evenly over it. */
function binned(buckets, scale) {
  const [start, end] = scale.range,
    bins = new Array(BINS).fill(0);
  const total = buckets.reduce((sum, [, , weight]) => sum + weight, 0);
  for (const [low, high, weight] of buckets) {
    const [from, reach] = [low, high].map((edge) => ((scale.to(edge) - start) / (end - start)) * BINS);
    const to = Math.max(reach, from + 1e-6);
    for (let bin = Math.max(Math.floor(from), 0); bin < Math.min(to, BINS); bin += 1) {
      bins[bin] += ((weight / total) * (Math.min(to, bin + 1) - Math.max(from, bin))) / (to - from);
    }
  }
  return bins;
}

/** Logarithmic where one period, or one outlier, would squeeze the rest into a line. */
function valueScale(peers) {
  const periods = peers
    .flatMap(({ history }) => history.mins.map((_, at) => [history, at]))
    .filter(([h, at]) => known(h.mins[at]));
  const low = least(periods.map(([h, at]) => h.mins[at])),
    high = greatest(periods.map(([h, at]) => h.maxes[at]));
  const typicalSize = ([history, at]) => {
    const sizes = bucketsAt(history, at)
      .map(([a, b, weight]) => [Math.max(-a, b), weight])
      .sort((a, b) => a[0] - b[0]);
    let left = sizes.reduce((sum, [, weight]) => sum + weight, 0) / 2;
    return (
      sizes.find(([, weight]) => (left -= weight) <= 0)?.[0] || Math.max(-history.mins[at], history.maxes[at])
    );
  };
  const sizes = periods
    .map(typicalSize)
    .filter(Boolean)
    .sort((a, b) => a - b);
  const reach = Math.max(-low, high),
    typical = sizes[Math.floor(sizes.length / 8)] ?? 1;
  const chosen = valueScaleChoice.label === state.value.label ? valueScaleChoice.kind : undefined;
  const kind = chosen ?? (reach > 60 * typical ? "log" : "linear");
  return kind === "log"
    ? signedLogScale(low, high, Math.min(typical, reach / 30 || 1))
    : linearScale(low, high);
}

const binEdges = ({ range: [start, end] }, bin) =>
  [bin, bin + 1].map((at) => start + (at * (end - start)) / BINS);

function binText(bins, scale, place) {
  const bin = Math.floor(((place - scale.range[0]) / (scale.range[1] - scale.range[0])) * BINS);
  const [from, to] = binEdges(scale, bin).map((edge) => figure(scale.from(edge), 2));
  return `${bins[bin] ? "about " : ""}${percent(bins[bin] ?? 0, 1)} from ${from} to ${to}`;
}

function addHistogram(parent, value, scale, caption) {
  const bins = binned(bucketsAt(value.history, 0), scale),
    tallest = greatest(bins) || 1;
  addPlot(parent, {
    name: "distribution",
    caption,
    height: 140,
    x: scale,
    y: { range: [0, tallest * 1.05], labels: (shares) => shares.map((share) => `${figure(100 * share)}%`) },
    paint(pen) {
      const colour = themed(runTone(value.run));
      bins.forEach(
        (share, bin) => share && pen.block(colour, binEdges(scale, bin), [0, Math.max(share, tallest / 70)]),
      );
    },
    read: (place) => binText(bins, scale, place),
    hint: "Zeros, NaN and infinities are left out.",
  });
}

function addColumns(parent, value, scale, caption) {
  const { history } = value,
    periods = history.timeline.whole,
    { notFinite } = history.whole;
  const columns = periods.map((_, at) => binned(bucketsAt(history, at), scale));
  addPlot(parent, {
    name: "distribution",
    caption,
    height: 180,
    x: stepScale([periods]),
    y: scale,
    hint: `Each column reaches from its least value to its greatest. ${mergeHint(periods) && "Merged samples keep their extremes."}`,
    paint(pen) {
      const shade = ramp(themed("page"), themed(runTone(value.run))),
        [floor, top] = scale.range;
      pen.findings(faultsAround(value));
      stretchesOf(periods).forEach((stretch, at) => {
        if (known(history.mins[at]))
          pen.block(shade(0.2), stretch, [history.mins[at], history.maxes[at]].map(scale.to));
        const tallest = greatest(columns[at]);
        columns[at].forEach((share, bin) => {
          if (share) pen.block(shade(0.2 + 0.8 * Math.sqrt(share / tallest)), stretch, binEdges(scale, bin));
        });
        if (notFinite?.[at]) pen.block(themed("fault"), stretch, [top - (top - floor) * 0.04, top]);
      });
    },
    read(step, place) {
      const at = periodAt(periods, step);
      if (at < 0) return "";
      const words = [
        known(history.mins[at]) && `${figure(history.mins[at])} to ${figure(history.maxes[at])}`,
        notFinite?.[at] && `${whole(notFinite[at])} not finite`,
        columns[at].some(Boolean) && binText(columns[at], scale, place),
      ];
      return `${periodText(periods[at])}: ${words.filter(Boolean).join("; ")}`;
    },
  });
}

/** One chart for each run, all on one scale. */
export function addDistributions(parent, peers) {
  const drawable = peers.filter(({ history }) =>
    history.mins.length > 1 ? history.mins.some(known) : history.levels,
  );
  if (!drawable.length) return;
  const scale = valueScale(drawable);
  const chooseScale = (kind) => {
    valueScaleChoice = { label: state.value.label, kind };
    update({ valueScale: kind });
  };
  for (const value of drawable) {
    const hasSteps = value.history.mins.length > 1;
    const title = `Values${hasSteps ? " over the steps" : ""}${peers.length > 1 ? `: ${value.run.name}` : ""}`;
    const choice = offer(
      html("span", { class: "choice" }),
      [
        ["linear", "linear"],
        ["log", "log"],
      ],
      scale.isLog ? "log" : "linear",
      chooseScale,
    );
    (hasSteps ? addColumns : addHistogram)(parent, value, scale, [html("b", {}, title), choice]);
  }
}
