// The ways to colour the graph. A group takes the colour of its worst member.

import { gradient, ramp } from "./colour.js";
import { html } from "./dom.js";
import { figure } from "./format.js";
import { GRAVITY, greatest, known, least } from "./model.js";

const HEALTH_WORDS = { healthy: "healthy", note: "note", fault: "root cause", affected: "follows from it" };

function byHealth(run) {
  const score = (value) => GRAVITY.indexOf(value.health);
  const present = new Set(run.listed.map((value) => value.health));
  return {
    score,
    paint: (value) => ({ classes: value.health }),
    legend: Object.entries(HEALTH_WORDS)
      .filter(([health]) => present.has(health))
      .map(([health, words]) => html("mark", { class: health }, words)),
  };
}

/** On a log scale of at most `decades`, below the largest that `measure` gives. */
function byScale(run, words, measure, decades, colourAt) {
  const sizes = run.listed
    .map(measure)
    .filter((size) => size > 0 && size < Infinity)
    .sort((a, b) => a - b);
  // An attention mask's 3e38 must not take the whole scale.
  const high = greatest(
    sizes.filter((size) => size < 1e30),
    sizes[0] ?? 1,
  );
  const low = Math.min(Math.max(least(sizes, high), high / 10 ** decades), high / 10);
  const score = (value) => measure(value) ?? -1;
  return {
    score,
    paint(value) {
      if (!known(measure(value))) return { classes: "unwatched" };
      if (score(value) === Infinity) return { classes: "fault" };
      return { classes: "scaled", tone: colourAt(Math.log(score(value) / low) / Math.log(high / low)) };
    },
    legend: [
      `${words}: ${figure(low, 1)}`,
      html("span", { class: "ramp", style: gradient(colourAt) }),
      figure(high, 2),
      run.listed.some((value) => measure(value) === Infinity) &&
        html("mark", { class: "fault" }, "not finite"),
    ].filter(Boolean),
  };
}

function magnitudeOf(value) {
  if (value.nans || (value.infs && value.health !== "healthy")) return Infinity;
  return known(value.max) ? Math.max(Math.abs(value.min), Math.abs(value.max)) : undefined;
}

const COOL_TO_HOT = ramp("#8fb8de", "#e8d98a", "#f29a3c", "#d7452c");

export const COLOURINGS = {
  error: {
    text: "error",
    needs: "error",
    of: (run) => byScale(run, "error", (v) => v.error, 5, COOL_TO_HOT),
  },
  localError: {
    text: "own error",
    needs: "localError",
    of: (run) => byScale(run, "own error", (v) => v.localError, 4, COOL_TO_HOT),
  },
  health: { text: "health", of: byHealth },
  magnitude: {
    text: "magnitude",
    needs: "count",
    of: (run) => byScale(run, "largest |x|", magnitudeOf, 30, COOL_TO_HOT),
  },
};

export const worstOf = (values, colouring) =>
  values.reduce((a, b) => (colouring.score(b) > colouring.score(a) ? b : a));
