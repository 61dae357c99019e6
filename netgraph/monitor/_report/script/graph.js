// The graph: groups that open and close, coloured, searched and selected.

import { Camera } from "./camera.js";
import { COLOURINGS, worstOf } from "./colouring.js";
import { byId, offer, svg } from "./dom.js";
import { counted, shortened } from "./format.js";
import { TITLE_HEIGHT, captionOf, layOut } from "./layout.js";
import { ancestors, nearestBox } from "./model.js";
import { choose, state, watch } from "./state.js";

const READABLE = 0.8,
  FEW_OPS = 14,
  BEND = 12;

const openPaths = new Set();
/** Each box on screen, with its element and its place in the scene. */
const drawn = new Map();
let camera, sceneArea, drawnEdges, colouringName, colouring, currentBox;

/** Corners are rounded only a little, so that an edge stays where the layout cleared room for it. */
function curve(points) {
  const toward = ([x, y], [otherX, otherY]) => {
    const share = Math.min(BEND / Math.hypot(otherX - x, otherY - y), 0.5);
    return [x + (otherX - x) * share, y + (otherY - y) * share];
  };
  const bends = points
    .slice(1, -1)
    .map((point, at) => `L${toward(point, points[at])}Q${point} ${toward(point, points[at + 2])}`);
  return `M${points[0]}${bends.join("")}L${points.at(-1)}`;
}

function closedShapes({ box, width, height }) {
  const lines = box.port ? [box.label] : captionOf(box).filter(Boolean);
  const baselines = lines.length > 1 ? [15, 29] : [height / 2 + 4];
  const name = box.children ? box.path.slice(1) : (box.port ?? box.input ?? box.outputs[0]).label;
  return [
    svg("title", {}, box.type ? `op ${box.index} (${box.type}): ${name}` : name),
    svg("rect", { width, height, rx: box.input || box.port ? height / 2 : box.children ? 8 : 3 }),
    ...lines.map((line, at) => svg("text", { x: width / 2, y: baselines[at] }, line)),
  ];
}

function openShapes({ box, width, height }) {
  return [
    svg("rect", { width, height, rx: 6 }),
    svg("rect", { class: "title", width, height: TITLE_HEIGHT, rx: 6 }),
    svg("text", { x: 8, y: 16 }, `▾ ${shortened(box.label, 60)}`),
  ];
}

/** Draws an open group's children, whose scene coordinates start at `left` and `top`. */
function drawInside(group, left, top) {
  const scene = byId("scene");
  for (const { points, links } of group.edges) {
    const element = svg("path", { class: "edge", d: curve(points), transform: `translate(${left} ${top})` });
    drawnEdges.push({ element: scene.appendChild(element), links });
  }
  for (const each of group.placed) {
    const { box, width, height } = each,
      x = left + each.x,
      y = top + each.y;
    const isOpen = Boolean(each.placed);
    const element = svg(
      "g",
      { transform: `translate(${x} ${y})` },
      isOpen ? openShapes(each) : closedShapes(each),
    );
    element.onclick = (event) => {
      const isOnBackground = isOpen && event.target === element.firstChild;
      if (!camera.wasDragged && !isOnBackground) activate(box, "graph");
    };
    drawn.set(box, { element: scene.appendChild(element), x, y, width, height, isOpen });
    if (isOpen) drawInside(each, x, y);
  }
}

function drawScene() {
  const root = layOut(state.run, openPaths);
  byId("scene").replaceChildren();
  drawn.clear();
  drawnEdges = [];
  sceneArea = { x: 0, y: 0, width: root.width, height: root.height };
  drawInside(root, 0, 0);
  paintScene();
}

const shownFor = (box) => box && [box, ...ancestors(box)].find((each) => drawn.has(each));

function paintScene() {
  const { value, matches } = state;
  const chosen = shownFor(value && nearestBox(value));
  currentBox = shownFor(currentBox) ?? chosen;
  byId("scene").classList.toggle("searching", Boolean(matches));
  for (const [box, { element, isOpen }] of drawn) {
    const { classes, tone } = colouring.paint(worstOf(box.values, colouring));
    const marks = {
      group: box.children,
      open: isOpen,
      port: box.port,
      chosen: box === chosen && !isOpen,
      current: box === currentBox,
      match: matches && box.values.some((each) => matches.has(each)),
    };
    element.setAttribute(
      "class",
      ["box", classes, ...Object.keys(marks).filter((key) => marks[key])].join(" "),
    );
    element.style.setProperty("--tone", tone ?? "");
  }
  for (const { element, links } of drawnEdges) {
    element.classList.toggle(
      "lit",
      links.some((link) => link.value === value || link.op === value?.box),
    );
  }
}

/** The group's title stays where it is on screen. */
function toggle(group) {
  const before = drawn.get(group);
  if (!openPaths.delete(group.path)) openPaths.add(group.path);
  drawScene();
  const after = drawn.get(group),
    centre = ({ x, width }) => x + width / 2;
  camera.pan((centre(before) - centre(after)) * camera.scale, (before.y - after.y) * camera.scale);
}

/** An op stands for its result, unless one of its weights is in worse health. */
function valueFor(box) {
  const own = box.port ?? box.input ?? box.outputs[0];
  return [own, ...box.values].find((value) => value.health === "fault") ?? own;
}

function activate(box, from) {
  currentBox = box;
  if (box.children) toggle(box);
  else choose(valueFor(box), from);
}

function bringIntoView(box, always) {
  const place = drawn.get(box);
  if (!place) return camera.fit(sceneArea, READABLE);
  const focus = place.isOpen ? { ...place, height: TITLE_HEIGHT } : place;
  if (always || !camera.sees(focus))
    camera.fit(sceneArea, always ? READABLE : Math.max(camera.scale, READABLE), focus);
}

/** Opens the groups around a box, and says whether any was closed. */
function openAround(box) {
  const closed = (box ? ancestors(box) : []).filter((group) => group.parent && !openPaths.has(group.path));
  for (const group of closed) openPaths.add(group.path);
  return closed.length > 0;
}

/** Up and down follow the net's order. Right opens a group, and left closes the one around. */
function onGraphKey(event) {
  const order = (group) =>
    group.children.flatMap((box) => (drawn.get(box).isOpen ? [box, ...order(box)] : [box]));
  const boxes = order(state.run.root);
  const box = boxes.includes(currentBox) ? currentBox : boxes[0];
  if (!box || event.altKey || event.ctrlKey || event.metaKey) return;
  const moveTo = (next) => {
    currentBox = next ?? box;
    if (currentBox.children) paintScene();
    else activate(currentBox, "keys");
  };
  const close = () => {
    const group = drawn.get(box).isOpen ? box : box.parent;
    if (group.parent) activate(group);
  };
  const step = (by) => moveTo(boxes[boxes.indexOf(box) + by]);
  const actions = {
    ArrowDown: () => step(1),
    ArrowUp: () => step(-1),
    ArrowRight: () => (box.children && !drawn.get(box).isOpen ? activate(box) : step(1)),
    ArrowLeft: close,
    Backspace: close,
    Enter: () => activate(box, "graph"),
    Home: () => moveTo(boxes[0]),
    End: () => moveTo(boxes.at(-1)),
    "+": () => camera.zoom(1.25),
    "-": () => camera.zoom(0.8),
  };
  if (!actions[event.key]) return;
  event.preventDefault();
  actions[event.key]();
  bringIntoView(currentBox, false);
}

function setColouring(name) {
  const { run } = state;
  const names = Object.keys(COLOURINGS).filter(
    (key) => !COLOURINGS[key].needs || run.has[COLOURINGS[key].needs],
  );
  colouringName = names.includes(name) ? name : names[0];
  colouring = COLOURINGS[colouringName].of(run);
  offer(
    byId("colouring"),
    names.map((key) => [key, COLOURINGS[key].text]),
    colouringName,
    (key) => {
      setColouring(key);
      paintScene();
    },
  );
  byId("graph-legend").replaceChildren(...colouring.legend);
}

function showRun({ from }) {
  const { run, value } = state;
  const folded = run.ops.length - run.root.size;
  const isFirstSight = !drawn.size || from !== "data";
  const box = value && nearestBox(value);
  byId("graph-note").textContent = run.hasGraph
    ? (folded ? `${counted(folded, "constant or shape op")} folded away. ` : "") +
      "Drag to pan, Ctrl+wheel to zoom."
    : "This log does not hold its net, so the arrows show only the order of the ops.";
  if (isFirstSight) {
    // A healthy net opens on its outline: only the groups that hold nearly all of it.
    const isWorthOpening = (group) => group.size > 0.7 * run.root.size || run.root.size <= FEW_OPS;
    for (const group of run.groups.filter(isWorthOpening)) openPaths.add(group.path);
    if (value && (value.health !== "healthy" || location.hash || from === "link")) openAround(box);
  }
  currentBox = undefined;
  setColouring(colouringName);
  drawScene();
  if (isFirstSight) bringIntoView(shownFor(box), true);
}

function showSelection({ from }) {
  const box = nearestBox(state.value);
  currentBox = box;
  if (openAround(box)) drawScene();
  else paintScene();
  if (box) bringIntoView(box, from === "link");
}

export function startGraph() {
  camera = new Camera(byId("graph"), byId("scene"));
  byId("graph").onkeydown = onGraphKey;
  byId("zoom-in").onclick = () => camera.zoom(1.25);
  byId("zoom-out").onclick = () => camera.zoom(0.8);
  byId("fit").onclick = () => camera.fit(sceneArea);
  byId("close-all").onclick = () => {
    openPaths.clear();
    drawScene();
    camera.fit(sceneArea);
  };
  watch(["run", "value", "matches", "size"], (changes) => {
    if ("run" in changes) showRun(changes);
    else if ("value" in changes) showSelection(changes);
    else if ("size" in changes) bringIntoView(currentBox, true);
    else paintScene();
  });
}
