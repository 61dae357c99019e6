// Where the boxes go. dagre lays out one group's children at a time, which keeps it quick.

import { textWidth } from "./dom.js";
import { counted, shapeText, shortened } from "./format.js";
import { ancestors } from "./model.js";
import { LANE_WIDTH, alongLane, clearerSide, squared } from "./routes.js";

export const TITLE_HEIGHT = 24;
const PADDING = 12,
  LETTERS = 34,
  MOST_PORTS = 6,
  MOST_BRANCHES = 4;

/** The two lines on a closed box. */
export function captionOf(box) {
  if (box.children) return [`▸ ${shortened(box.label, LETTERS)}`, counted(box.size, "op")];
  if (box.input) return [shortened(box.label, LETTERS), shapeText(box.input) || "input"];
  const bare = box.outputs[0].shape ? box.label.replace(/_\d+$/, "") : box.label;
  const saysOnlyItsType = !bare || bare === box.type;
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

/** Without the scope that it shares with the group, and without an exporter's suffix. */
function portLabel({ label }, group) {
  const scope = [group, ...ancestors(group)].find(({ path }) => label.startsWith(`${path}/`));
  return shortened(label.slice(scope ? scope.path.length + 1 : 0).replace(/_output_0$/, ""), 30);
}

/** A port names a value that enters an open group, since its edge ends at the group's border. */
function portLinks(group, isOpen) {
  const ports = new Map();
  const links = group.entries.filter(({ target }) => !isOpen(target));
  for (const { value } of links) {
    ports.set(value, { port: value, label: portLabel(value, group), values: [value] });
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

/** One edge for each pair of boxes, with the links that it stands for. */
function edgesOf(group, isOpen) {
  const bySource = new Map();
  const inOrder = group.children.slice(1).map((target, at) => ({ source: group.children[at], target }));
  for (const link of group.run.hasGraph ? [...portLinks(group, isOpen), ...group.links] : inOrder) {
    const { source, target } = link;
    if (!bySource.has(source)) bySource.set(source, new Map());
    const byTarget = bySource.get(source);
    if (!byTarget.has(target)) byTarget.set(target, { source, target, links: [] });
    if (link.op) byTarget.get(target).links.push(link);
  }
  return [...bySource.values()].map((byTarget) => [...byTarget.values()]);
}

/** Runs dagre, which gives each edge its `points` and each of `nodes` its top left corner. */
function placeNodes(nodes, edges) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 16, edgesep: 12, ranksep: 26 });
  const ids = new Map([...nodes.keys()].map((box, at) => [box, `n${at}`]));
  for (const [box, node] of nodes) graph.setNode(ids.get(box), node);
  for (const edge of edges) graph.setEdge(ids.get(edge.source), ids.get(edge.target), edge);
  if (nodes.size) dagre.layout(graph);
  for (const node of nodes.values())
    Object.assign(node, { x: node.x - node.width / 2, y: node.y - node.height / 2 });
  for (const edge of edges) {
    edge.points = squared(
      edge.points.map(({ x, y }) => [x, y]),
      nodes.get(edge.source),
      nodes.get(edge.target),
    );
  }
  return { width: 0, height: 0, ...graph.graph() };
}

/**
 * What every layer reads, such as a mask, would bend a stack of layers into a staircase. Such a fan of
 * edges shares one lane in the margin instead.
 */
function placeWithLanes(nodes, fans) {
  const edges = fans.flat();
  const placers = new Set(fans.flatMap((fan) => (fan.length > MOST_BRANCHES ? fan.slice(0, 1) : fan)));
  const placed = new Set([...placers].map((edge) => edge.target));
  const lanes = fans
    .map((fan) => fan.filter((edge) => !placers.has(edge) && placed.has(edge.target)))
    .filter((lane) => lane.length);
  const inLanes = new Set(lanes.flat());
  const size = placeNodes(
    nodes,
    edges.filter((edge) => !inLanes.has(edge)),
  );
  const boxes = [...nodes.values()];
  lanes.forEach((lane, number) => {
    const side = clearerSide(
      lane.map((edge) => nodes.get(edge.target)),
      boxes,
    );
    const x = (side > 0 ? size.width : 0) + side * LANE_WIDTH * (number + 2);
    for (const edge of lane) {
      edge.points = alongLane(nodes.get(edge.source), nodes.get(edge.target), { side, x, number }, boxes);
    }
  });
  return { ...size, margin: lanes.length && LANE_WIDTH * (lanes.length + 1) };
}

/** An open group with its `placed` children and its `edges`, relative to its top left corner. */
function arrange(group, isOpen) {
  const fans = edgesOf(group, isOpen);
  const boxes = new Set([...group.children, ...fans.map((fan) => fan[0].source)]);
  const nodes = new Map([...boxes].map((box) => [box, sized(box, isOpen)]));
  const inner = placeWithLanes(nodes, fans);
  const titleWidth = textWidth(shortened(group.label, 60), "600 12px") + 16;
  const width = Math.max(inner.width + 2 * inner.margin, titleWidth) + 2 * PADDING;
  const left = (width - inner.width) / 2;
  const top = PADDING + (group.parent ? TITLE_HEIGHT : 0);
  const [placed, edges] = [[...nodes.values()], fans.flat()];
  for (const node of placed) Object.assign(node, { x: left + node.x, y: top + node.y });
  for (const edge of edges) edge.points = edge.points.map(([x, y]) => [left + x, top + y]);
  return { box: group, width, height: top + inner.height + PADDING, placed, edges };
}

export function layOut(run, openPaths) {
  if (!run.isConnected) connect(run);
  return arrange(run.root, (box) => Boolean(box.children) && openPaths.has(box.path));
}
