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

const middleOf = (box) => box.y + box.height / 2;

/** The boxes in the same row that lie between `end` and the margin on that side, -1 or 1. */
const inTheWay = (end, side, boxes) =>
  boxes.filter((box) => (box.x - end.x) * side > 0 && Math.abs(middleOf(box) - middleOf(end)) < 1);

export function clearerSide(ends, boxes) {
  const blocked = (side) => ends.filter((end) => inTheWay(end, side, boxes).length).length;
  return blocked(1) < blocked(-1) ? 1 : -1;
}

/** From a box to the margin at `x`: out of its side, or else around its row, below (1) or above (-1). */
function toMargin(end, around, { side, x, number }, boxes) {
  const others = inTheWay(end, side, boxes);
  const stagger = ((number + 1) % 3) - 1;
  if (!others.length) {
    const y = end.y + Math.min(end.height / 2, 18) + stagger * 7;
    return [
      [end.x + (side > 0 ? end.width : 0), y],
      [x, y],
    ];
  }
  const reach = Math.max(end.height, ...others.map((box) => box.height)) / 2 + 8 + stagger * 3;
  const [from, y] = [end.x + end.width * (0.5 + 0.35 * side), middleOf(end) + around * reach];
  return [
    [from, middleOf(end) + (around * end.height) / 2],
    [from, y],
    [x, y],
  ];
}

export const alongLane = (source, target, lane, boxes) => [
  ...toMargin(source, 1, lane, boxes),
  ...toMargin(target, -1, lane, boxes).reverse(),
];
