// A figure around a uPlot, with the page's theme and a line that reads out what is under the pointer.

import { themed } from "./colour.js";
import { html, textWidth } from "./dom.js";
import { figure, whole } from "./format.js";
import { greatest, least } from "./model.js";

const plotsIn = new Map();

/** Draws into `element` with `draw()`, in place of what it held. */
export function replacePlots(element, draw) {
  for (const [plot, holder] of plotsIn) {
    if (!element.contains(holder)) continue;
    plot.destroy();
    plotsIn.delete(plot);
  }
  // Its height is held meanwhile, so that nothing scrolls.
  element.style.minHeight = `${element.offsetHeight}px`;
  element.replaceChildren();
  draw();
  element.style.minHeight = "";
}

function axisOf(scale, isVertical) {
  const line = { stroke: themed("line"), width: 1 };
  const axis = {
    stroke: themed("faint"),
    font: "11px system-ui, sans-serif",
    grid: { ...line, show: !scale.isBare },
    ticks: { ...line, size: 3 },
    gap: 3,
    space: isVertical ? 24 : 64,
    size: isVertical
      ? (_, labels) =>
          greatest(
            (labels ?? []).map((text) => textWidth(text, "11px")),
            26,
          ) + 9
      : 22,
    values: (_, places) => scale.labels(places),
    incrs: scale.strides,
  };
  const room = (plot) => (isVertical ? plot.height / 30 : plot.width / 75);
  return scale.ticks ? { ...axis, splits: (plot) => scale.ticks(Math.floor(room(plot))) } : axis;
}

const WHOLE_STRIDES = Array.from({ length: 14 }, (_, power) => [1, 2, 5].map((n) => n * 10 ** power)).flat();

/** An axis of steps or of op numbers. */
export const countingScale = (low, high) => ({
  range: [low, high],
  strides: WHOLE_STRIDES,
  labels: (places) => places.map((place) => (high < 1e7 ? whole(place) : figure(place, 5))),
});

/** Each period's stretch of the axis, which reaches halfway to its neighbours. */
export function stretchesOf(periods) {
  const gap = (at) => Math.max((periods[at + 1]?.[0] ?? NaN) - (periods[at]?.[1] ?? NaN), 0) / 2;
  return periods.map(([first, last], at) => [
    first - (gap(at - 1) || gap(at) || 0.5),
    last + (gap(at) || gap(at - 1) || 0.5),
  ]);
}

export function stepScale(periodLists) {
  const ends = periodLists.flatMap(stretchesOf).flat();
  return countingScale(least(ends), greatest(ends));
}

export const periodAt = (periods, step) =>
  stretchesOf(periods).findIndex(([from, to]) => step >= from && step <= to);

/** Draws in the units of the axes, and in CSS pixels for sizes. */
class Pen {
  constructor(plot) {
    Object.assign(this, { plot, context: plot.ctx, area: plot.bbox, pixel: uPlot.pxRatio });
  }

  x = (place) => this.plot.valToPos(place, "x", true);
  y = (place) => this.plot.valToPos(place, "y", true);

  /** At least a pixel each way, so that nothing is lost. */
  block(colour, [left, right], [from, to]) {
    const [x0, x1, y0, y1] = [this.x(left), this.x(right), this.y(from), this.y(to)].map(Math.round);
    this.context.fillStyle = colour;
    this.context.fillRect(x0, Math.min(y0, y1), Math.max(x1 - x0, 1), Math.max(Math.abs(y1 - y0), 1));
  }

  dot(colour, x, y, radius) {
    Object.assign(this.context, {
      fillStyle: colour,
      strokeStyle: themed("page"),
      lineWidth: 1.5 * this.pixel,
    });
    this.context.beginPath();
    this.context.arc(this.x(x), this.y(y), radius * this.pixel, 0, 2 * Math.PI);
    this.context.stroke();
    this.context.fill();
  }

  /** A dashed line at each fault's step, named above the plot where there is room. */
  findings(findings) {
    const { context, area, pixel, plot } = this,
      taken = [];
    Object.assign(context, {
      font: `${11 * pixel}px system-ui, sans-serif`,
      textAlign: "left",
      textBaseline: "bottom",
    });
    for (const { kind, step } of findings) {
      if (step < plot.scales.x.min || step > plot.scales.x.max) continue;
      const x = Math.round(this.x(step)),
        text = `${kind}, ${whole(step)}`,
        { width } = context.measureText(text);
      Object.assign(context, { fillStyle: themed("ink"), globalAlpha: 0.6 });
      for (let y = -3 * pixel; y < area.height; y += 6 * pixel)
        context.fillRect(x, area.top + y, pixel, 3 * pixel);
      context.globalAlpha = 1;
      const fits = (left) =>
        taken.every(([from, to]) => left > to + 6 * pixel || left + width + 6 * pixel < from);
      const left = [x - width / 2, x, x - width]
        .map((each) => Math.max(Math.min(each, context.canvas.width - width), 0))
        .find(fits);
      if (left === undefined) continue;
      taken.push([left, left + width]);
      context.fillText(text, left, area.top - 3 * pixel);
    }
  }
}

/**
 * Appends a figure to `parent`. `read(x, y)` gives the words for a place under the pointer, and `hint`
 * stands there otherwise. `paint(pen)` draws over the `series`, which are uPlot's own.
 */
export function addPlot(
  parent,
  { name, caption, height, x, y, data, series = [], bands, paint, read, hint = "", pick },
) {
  const readout = html("p", { class: "readout" }, hint),
    canvas = html("div");
  const holder = parent.appendChild(
    html("figure", { "data-chart": name }, html("figcaption", {}, caption), canvas, readout),
  );
  const under = ({ cursor: { left, top } }) => [plot.posToVal(left, "x"), plot.posToVal(top, "y")];
  const draw = (self) => {
    self.ctx.save();
    paint?.(new Pen(self));
    self.ctx.restore();
  };
  const setCursor = (self) => {
    readout.textContent = (self.cursor.left >= 0 && read(...under(self))) || hint;
  };
  const options = {
    width: Math.max(canvas.clientWidth, 200),
    height,
    padding: [17, 16, 0, 0],
    legend: { show: false },
    cursor: { y: Boolean(y.isBare), points: { show: false }, drag: { x: false, y: false } },
    scales: { x: { time: false, range: x.range }, y: { range: y.range, dir: y.direction ?? 1 } },
    axes: [axisOf(x, false), axisOf(y, true)],
    series: [{}, ...(series.length ? series : [{}])],
    bands,
    hooks: { draw: [draw], setCursor: [setCursor] },
  };
  const plot = new uPlot(options, data ?? [x.range, [null, null]], canvas);
  if (pick) {
    plot.over.style.cursor = "pointer";
    plot.over.onclick = () => pick(...under(plot));
  }
  plotsIn.set(plot, holder);
  return holder;
}
