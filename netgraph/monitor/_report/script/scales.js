// Scales for values that can span float32's whole range. uPlot sees only the scaled numbers.

import { figure } from "./format.js";
import { greatest, least } from "./model.js";

const everyNth = (from, to, most) => {
  const stride = Math.ceil((to - from + 1) / most),
    found = [];
  for (let at = Math.ceil(from / stride) * stride; at <= to; at += stride) found.push(at);
  return found;
};

function padded(low, high) {
  const margin = (high - low || Math.abs(high) || 1) * 0.06;
  return [low - margin, high + margin];
}

/** Labels get as many digits as they need to differ. */
function distinctLabels(values) {
  for (let digits = 3; ; digits += 1) {
    const labels = values.map((value) => figure(value, digits));
    if (digits > 7 || new Set(labels).size === labels.length) return labels;
  }
}

export function linearScale(low, high) {
  // uPlot finds no ticks for very large or very small numbers, so it gets them near 1.
  const unit = 10 ** Math.floor(Math.log10(Math.max(Math.abs(low), Math.abs(high)) || 1));
  return {
    to: (value) => value / unit,
    from: (place) => place * unit,
    range: padded(low / unit, high / unit),
    labels: (places) => distinctLabels(places.map((place) => place * unit)),
  };
}

/** Zero lies on the floor. */
function logScale(low, high) {
  const [from, to] = [Math.floor(Math.log10(low)), Math.log10(high)];
  return {
    isLog: true,
    to: (value) => Math.max(Math.log10(value), from),
    from: (place) => 10 ** place,
    range: padded(from, to),
    ticks: (most) => everyNth(from, Math.floor(to), most),
    labels: (places) => places.map((place) => (Math.abs(place) > 2 ? `1e${place}` : figure(10 ** place))),
  };
}

/** Linear within ±`knee`, and logarithmic beyond on both sides. */
export function signedLogScale(low, high, knee) {
  const to = (value) => Math.asinh(value / knee),
    from = (place) => Math.sinh(place) * knee;
  const range = padded(to(low), to(high));
  return {
    isLog: true,
    to,
    from,
    range,
    ticks(most) {
      const gap = (range[1] - range[0]) / most,
        places = [0];
      for (
        let power = Math.ceil(Math.log10(knee));
        to(10 ** power) <= Math.max(-range[0], range[1]);
        power += 1
      ) {
        if (to(10 ** power) - places.at(-1) >= gap) places.push(to(10 ** power));
      }
      const signed = [
        ...places
          .slice(1)
          .map((place) => -place)
          .reverse(),
        ...places,
      ];
      return signed.filter((place) => place >= range[0] && place <= range[1]);
    },
    labels: (places) => places.map((place) => figure(from(place), 2)),
  };
}

/** For sizes, which are never negative: logarithmic if they span much. */
export function sizeScale(sizes) {
  const finite = sizes.filter(Number.isFinite);
  const high = greatest(finite, 0),
    lowest = least(finite.filter((size) => size > 0));
  return high > 30 * lowest ? logScale(lowest, high) : linearScale(least(finite, high), high);
}
