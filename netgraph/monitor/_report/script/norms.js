// A blob's L2 norm over the steps, in every run that has it.

import { runTone, themed } from "./colour.js";
import { html, offer } from "./dom.js";
import { figure, periodText, whole } from "./format.js";
import { greatest, known } from "./model.js";
import { addPlot, periodAt, stepScale, stretchesOf } from "./plot.js";
import { sizeScale } from "./scales.js";
import { state, update } from "./state.js";

const SPANS = [
  ["whole", "whole run"],
  ["closeUp", "close-up"],
];

/** `wanted` is "whole" for the run, or "closeUp" for the single samples that were kept, if any were. */
export function trackOf({ history }, wanted) {
  const span = history[wanted] ? wanted : "whole";
  return { periods: history.timeline[span], low: history[span].high, ...history[span] };
}

export function normText({ low, high, notFinite }, at) {
  const range = low[at] === high[at] ? figure(high[at]) : `${figure(low[at])} to ${figure(high[at])}`;
  const words = [
    known(high[at]) && `L2 norm ${range}`,
    notFinite?.[at] && `${whole(notFinite[at])} values not finite`,
  ];
  return words.filter(Boolean).join(", ") || "no values";
}

/** The value's own faults, and the run's root causes. */
export function faultsAround(value) {
  const faults = [...value.findings, ...value.run.roots.slice(0, 5)].filter((each) => each.isFault);
  return [...new Map(faults.map((each) => [`${each.kind} ${each.step}`, each])).values()];
}

export function mergeHint(periods) {
  const samples = greatest(periods.map(([, , count]) => count));
  return samples > 1
    ? `Up to ${whole(samples)} samples are merged in each period, which keeps their extremes.`
    : "";
}

export const runKey = (run) =>
  html("span", {}, html("i", { class: "swatch", style: `--tone: var(--${runTone(run)})` }), run.name);

/** A merged period is flat from its first step to its last: its extremes lie somewhere within. */
function columnsFor({ periods, low, high }, scale) {
  const points = new Map();
  periods.forEach(([first, last], at) => {
    const ends = [high[at], low[at]].map((norm) => (known(norm) ? scale.to(norm) : null));
    points.set(first, ends).set(last, ends);
  });
  const steps = [...points.keys()].sort((a, b) => a - b);
  return [steps, ...[0, 1].map((end) => steps.map((step) => points.get(step)[end]))];
}

export function addNorms(parent, peers) {
  const tracks = peers.map((peer) => trackOf(peer, state.span)),
    colours = peers.map(({ run }) => themed(runTone(run)));
  const y = sizeScale(tracks.flatMap(({ low, high }) => [...low, ...high]));
  const x = stepScale(tracks.map(({ periods }) => periods));
  const strip = (y.range[1] - y.range[0]) * 0.05,
    ceiling = y.range[1];
  y.range[1] += strip * peers.length;
  const line = (stroke, width) => ({ stroke, width, points: { show: false } });
  addPlot(parent, {
    name: "norms",
    caption: [
      html("b", {}, `L2 norm${y.isLog ? ", log scale" : ""}`),
      peers.some(({ history }) => history.closeUp) &&
        offer(html("span", { class: "choice" }), SPANS, state.span, (span) => update({ span })),
      ...(peers.length > 1
        ? [
            html(
              "span",
              { class: "keys" },
              peers.map(({ run }) => runKey(run)),
            ),
          ]
        : []),
    ],
    height: 160,
    x,
    y,
    data: uPlot.join(tracks.map((track) => columnsFor(track, y))),
    series: colours.flatMap((colour) => [line(colour, 1.75), line(colour, 0.5)]),
    bands: colours.map((colour, at) => ({ series: [2 * at + 1, 2 * at + 2], fill: `${colour}40` })),
    hint: [
      tracks.some((each) => each.notFinite) && "Red marks NaN or infinity.",
      mergeHint(tracks.flatMap((each) => each.periods)),
    ]
      .filter(Boolean)
      .join(" "),
    paint(pen) {
      tracks.forEach(({ periods, high, notFinite }, lane) => {
        stretchesOf(periods).forEach((stretch, at) => {
          if (notFinite?.[at])
            pen.block(themed("fault"), stretch, [ceiling + strip * lane, ceiling + strip * (lane + 0.9)]);
          const isAlone = known(high[at]) && !known(high[at - 1]) && !known(high[at + 1]);
          if (isAlone) pen.dot(colours[lane], periods[at][0], y.to(high[at]), 2.5);
        });
      });
      pen.findings(faultsAround(state.value));
    },
    read: (step) =>
      tracks
        .map((track, lane) => {
          const at = periodAt(track.periods, step),
            run = peers.length > 1 ? `${peers[lane].run.name}, ` : "";
          return at >= 0 && `${run}${periodText(track.periods[at])}: ${normText(track, at)}`;
        })
        .filter(Boolean)
        .join("; "),
  });
}
