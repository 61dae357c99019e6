// Colours for canvases and for scales. The theme's own are in the style sheet.

export const themed = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

export const runTone = (run) => `run${run.number % 5}`;

export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

/** A function from a share between 0 and 1 to a colour, through `stops`, which are #rrggbb. */
export function ramp(...stops) {
  const points = stops.map(channels);
  return (share) => {
    const place = clamp(share, 0, 1) * (points.length - 1);
    const at = Math.min(Math.floor(place), points.length - 2);
    const mixed = points[at].map((from, i) => from + (points[at + 1][i] - from) * (place - at));
    return `rgb(${mixed.map(Math.round)})`;
  };
}

export const gradient = (colourAt) =>
  `background: linear-gradient(to right, ${[0, 0.25, 0.5, 0.75, 1].map(colourAt)})`;
