// Numbers and names as short text.

export function figure(value, digits = 3) {
  if (value === null || value === undefined || Number.isNaN(value)) return "–";
  if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
  const size = Math.abs(value.toPrecision(digits));
  if (size && (size >= 1e5 || size < 1e-3)) {
    return value.toExponential(digits - 1).replace(/\.?0*e\+?/, "e");
  }
  return String(size >= 10 ** digits ? Math.round(value) : +value.toPrecision(digits));
}

export const whole = (number) => number.toLocaleString("en-US");

export const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;

/** Only none is 0%, and only all is 100%. */
export function percent(part, all) {
  const share = (100 * part) / (all || 1);
  if (share > 0 && share < 1) return "<1%";
  return share > 99 && share < 100 ? ">99%" : `${Math.round(share)}%`;
}

export const shapeText = (value) => (value.shape ? value.shape.join("×") || "scalar" : "");

export function periodText([first, last, samples]) {
  const steps = first === last ? `step ${whole(first)}` : `steps ${whole(first)} to ${whole(last)}`;
  return samples > 1 ? `${steps} (${whole(samples)} samples merged)` : steps;
}

/** Both ends tell names apart, so the middle goes. */
export function shortened(text, most) {
  if (text.length <= most) return text;
  const head = Math.floor(most / 2.5);
  return `${text.slice(0, head)}…${text.slice(head + 1 - most)}`;
}
