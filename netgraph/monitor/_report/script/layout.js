// Where the boxes go. dagre lays out one group's children at a time, which keeps it quick.

import { textWidth } from "./dom.js";
import { counted, shapeText, shortened } from "./format.js";
import { ancestors } from "./model.js";

export const TITLE_HEIGHT = 24;
const PADDING = 12,
  LETTERS = 34,
  MOST_PORTS = 6;

/** The two lines on a closed box. */
export function captionOf(box) {
  if (box.children) return [`▸ ${shortened(box.label, LETTERS)}`, counted(box.size, "op")];
  if (box.input) return [shortened(box.label, LETTERS), shapeText(box.input) || "input"];
  const saysOnlyItsType = !box.label || box.label === box.type;
  return [
    shortened(box.type, LETTERS),
    shortened(saysOnlyItsType ? shapeText(box.outputs[0]) : box.label, LETTERS),
  ];
}

/** A gradient op also reads forward values, whose edges would cross the whole drawing. */
function drawnInputs(op) {
  const inputs = op.inputs.filter(({ box, maker }) => box && (maker ? maker.index < op.index : box.input));
  const gradients = inputs.filter((value) => value.role === "gradient");
  return gradients.length ? gradients : inputs;
}

/** Gives each group the `links` between its children, and the `entries` that come from outside it. */
function connect(run) {
  for (const group of run.groups) Object.assign(group, { links: [], entries: [] });
  for (const op of run.ops.filter((each) => each.parent && run.hasGraph)) {
    for (const value of drawnInputs(op)) {
      const sourceLine = [value.box, ...ancestors(value.box)];
      let target = op;
      for (; !sourceLine.includes(target.parent); target = target.parent) {
        target.parent.entries.push({ value, target, op });
      }
      const source = sourceLine[sourceLine.indexOf(target.parent) - 1];
      target.parent.links.push({ value, source, target, op });
    }
  }
  run.isConnected = true;
}

/** A port names a value that enters an open group, since its edge ends at the group's border. */
function portLinks(group, isOpen) {
  const ports = new Map();
  const links = group.entries.filter(({ target }) => !isOpen(target));
  for (const { value } of links) {
    ports.set(value, { port: value, label: shortened(value.label, 26), values: [value] });
  }
  return ports.size > MOST_PORTS ? [] : links.map((link) => ({ ...link, source: ports.get(link.value) }));
}

function sized(box, isOpen) {
  if (isOpen(box)) return arrange(box, isOpen);
  if (box.port) return { box, width: textWidth(box.label, "10.5px") + 16, height: 20 };
  const [first, second] = captionOf(box);
  const width = Math.max(textWidth(first, "600 12px"), textWidth(second, "10.5px"), 50) + 22;
  return { box, width, height: 36 };
}

/** An open group with its `placed` children and its `edges`, relative to its top left corner. */
function arrange(group, isOpen) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 16, edgesep: 12, ranksep: 24 });
  const links = [...portLinks(group, isOpen), ...group.links];
  const boxes = [...new Set([...group.children, ...links.map((link) => link.source)])];
  const ids = new Map(boxes.map((box, at) => [box, `n${at}`]));
  for (const box of boxes) graph.setNode(ids.get(box), sized(box, isOpen));
  for (const link of links) {
    const ends = [ids.get(link.source), ids.get(link.target)];
    if (!graph.hasEdge(...ends)) graph.setEdge(...ends, { links: [] });
    graph.edge(...ends).links.push(link);
  }
  if (!group.run.hasGraph) {
    boxes.slice(1).forEach((box, at) => graph.setEdge(ids.get(boxes[at]), ids.get(box), { links: [] }));
  }
  if (boxes.length) dagre.layout(graph);
  const { width: inner = 0, height = 0 } = graph.graph();
  const width = Math.max(inner, textWidth(shortened(group.label, 60), "600 12px") + 16) + 2 * PADDING;
  const left = (width - inner) / 2,
    top = PADDING + (group.parent ? TITLE_HEIGHT : 0);
  const placed = boxes.map((box) => graph.node(ids.get(box)));
  for (const each of placed) {
    Object.assign(each, { x: left + each.x - each.width / 2, y: top + each.y - each.height / 2 });
  }
  const edges = graph.edges().map((ends) => graph.edge(ends));
  for (const edge of edges) edge.points = edge.points.map(({ x, y }) => [left + x, top + y]);
  return { box: group, width, height: top + height + PADDING, placed, edges };
}

export function layOut(run, openPaths) {
  if (!run.isConnected) connect(run);
  return arrange(run.root, (box) => Boolean(box.children) && openPaths.has(box.path));
}
