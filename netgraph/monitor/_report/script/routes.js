// The points that an edge passes through. It leaves a box by the bottom and enters one by the top.

import { clamp } from "./colour.js";

export const LANE_WIDTH = 9;
const CORNER = 10;

/** dagre aims at a box's centre, which for a tall box means at its side. */
export function squared(points, source, target) {
  const between = points.slice(1, -1);
  const [first, last] = [between[0], between.at(-1)];
  if (first[1] < source.y + source.height || last[1] > target.y) return points; // it runs backwards
  const on = (box, [x]) => clamp(x, box.x + box.width * 0.3, box.x + box.width * 0.7);
  const start = [on(source, first), source.y + source.height];
  const end = [on(target, last), target.y];
  // A short box beside a tall one is reached by a straight stretch, which stays clear of the other.
  const descent = first[1] - start[1] > 2 * CORNER ? [[start[0], first[1] - CORNER]] : [];
  const approach = end[1] - last[1] > 2 * CORNER ? [[end[0], last[1] + CORNER]] : [];
  return [start, ...descent, ...between, ...approach, end];
}

/** The side, -1 or 1, on which nothing lies between any of `ends` and the margin, or else 0. */
export function clearSide(ends, boxes) {
  const middle = (box) => box.y + box.height / 2;
  const hides = (box, end, side) =>
    (box.x - end.x) * side > 0 && Math.abs(middle(box) - middle(end)) <= box.height / 2;
  return [-1, 1].find((side) => !ends.some((end) => boxes.some((box) => hides(box, end, side)))) ?? 0;
}

/** Out of the source's side, along the margin at `x`, and into the target's side. */
export function alongMargin(source, target, side, x, lane) {
  const at = (box) => [
    box.x + (side > 0 ? box.width : 0),
    box.y + Math.min(box.height / 2, 18) + ((lane % 3) - 1) * 7,
  ];
  const [start, end] = [at(source), at(target)];
  return [start, [x, start[1]], [x, end[1]], end];
}
