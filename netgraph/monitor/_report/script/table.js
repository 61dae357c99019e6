// The table of blobs. Only the rows in view exist, so its cost does not grow with the net.

import { bars, byId, html } from "./dom.js";
import { figure, percent, shapeText, whole } from "./format.js";
import { GRAVITY, known } from "./model.js";
import { choose, state, watch } from "./state.js";

const ROW_HEIGHT = 36,
  HEAD_HEIGHT = 30,
  SPARE_ROWS = 6,
  NAME_WIDTH = 170,
  PHONE_WIDTH = 600;
const FIRST_ON_A_PHONE = ["blob", "health", "error", "own error", "L2 norm", "NaN/inf"];

let tableColumns = [],
  tableRows = [],
  sorting = null;

const twoLines = (first, second) => [html("b", {}, first), html("small", {}, html("bdi", {}, second))];

/** The end of the name, over its scope. */
function nameCell(value) {
  const cut = value.label.lastIndexOf("/");
  if (cut > 0) return twoLines(value.label.slice(cut + 1), value.label.slice(0, cut));
  const dotted = value.label.match(/^(.{12,})\.([^.]+\.[^.]+)$/);
  if (dotted) return twoLines(dotted[2], dotted[1]);
  return twoLines(value.label, value.box?.parent.path.slice(1));
}

function figureColumn(title, key, text = (value) => figure(key(value)), width = 58) {
  return { title, key, cell: text, width, isFigure: true };
}

const notFinite = (value) => (known(value.nans) ? value.nans + value.infs : undefined);

function notFiniteCell(value) {
  const count = notFinite(value);
  return html("span", { class: count ? "bad" : undefined }, count < 1e6 ? whole(count) : figure(count));
}

function columnsOf(run) {
  const measure = (title, name, digits) =>
    figureColumn(
      title,
      (v) => v[name],
      (v) => figure(v[name], digits),
      72,
    );
  const errors = [
    ["error", "error"],
    ["own error", "localError"],
    ["cosine", "cosine", 6],
    ["SNR, dB", "snr"],
  ];
  const others = state.runs.filter((other) => other !== run);
  const statistics = [
    { title: "values", cell: (value) => bars(value.bars), width: 52 },
    ...["min", "max", "mean", "std"].map((name) => figureColumn(name, (value) => value[name])),
    figureColumn("L2 norm", (value) => value.l2, undefined, 62),
    ...others.map((other) =>
      figureColumn(`L2 ${other.name}`, (value) => other.byLabel.get(value.label)?.l2, undefined, 70),
    ),
    ...(run.has.updateRatio
      ? [
          figureColumn(
            "update",
            (value) => value.updateRatio,
            (v) => figure(v.updateRatio, 2),
          ),
        ]
      : []),
    ...(run.has.clipped
      ? [
          figureColumn(
            "clipped",
            (v) => v.clipped,
            (v) => (known(v.clipped) ? percent(v.clipped, 1) : ""),
          ),
        ]
      : []),
    figureColumn(
      "zeros",
      (value) => value.zeros / value.count,
      (v) => (v.count ? percent(v.zeros, v.count) : ""),
      46,
    ),
    figureColumn("NaN/inf", notFinite, notFiniteCell, 66),
  ];
  // Beside further columns, the figures that matter least make room.
  const isCrowded = run.has.error || others.length || run.has.updateRatio || run.has.clipped;
  const dropped = run.has.error ? ["mean", "std", "L2 norm", "zeros"] : ["mean"];
  const columns = [
    { title: "blob", key: (value) => value.label, cell: nameCell },
    {
      title: "health",
      key: (value) => -GRAVITY.indexOf(value.health),
      cell: (value) => [html("mark", { class: value.health }, value.verdict), html("small", {}, value.role)],
      width: 72,
    },
    {
      title: "op",
      key: (v) => v.at,
      cell: (v) => twoLines(`${v.at} ${v.op?.type ?? ""}`, shapeText(v)),
      width: 104,
    },
    ...errors.filter(([, name]) => run.has[name]).map((column) => measure(...column)),
    ...(run.has.count ? statistics.filter(({ title }) => !(isCrowded && dropped.includes(title))) : []),
  ];
  const isFirst = ({ title }) => innerWidth > PHONE_WIDTH || FIRST_ON_A_PHONE.includes(title);
  return [...columns.filter(isFirst), ...columns.filter((column) => !isFirst(column))];
}

const byNaturalOrder = new Intl.Collator("en", { numeric: true }).compare;

/** What is unknown comes last either way. */
function sortedRows(rows) {
  const column = tableColumns.find(({ title }) => title === sorting?.title);
  if (!column) return rows;
  const isKnown = (row) => known(column.key(row)) && !Number.isNaN(column.key(row));
  const compare = (a, b) => (typeof a === "string" ? byNaturalOrder(a, b) : (a > b) - (a < b));
  const sorted = rows.filter(isKnown).sort((a, b) => sorting.sign * compare(column.key(a), column.key(b)));
  return [...sorted, ...rows.filter((row) => !isKnown(row))];
}

/** The first press gives the order that is asked for most, and the third the net's own again. */
function sortBy({ title, isFigure }) {
  const first = isFigure ? -1 : 1;
  if (sorting?.title !== title) sorting = { title, sign: first };
  else sorting = sorting.sign === first ? { title, sign: -first } : null;
  listRows();
  byId("table").scrollTop = 0;
}

function drawHead() {
  const { style } = byId("table"),
    widths = tableColumns.slice(1).map(({ width }) => width);
  style.setProperty("--columns", `minmax(0, 1fr) ${widths.join("px ")}px`);
  style.setProperty("--least", `${widths.reduce((a, b) => a + b, NAME_WIDTH)}px`);
  const titles = tableColumns.map(({ title }) => title).join();
  if (byId("columns").dataset.titles === titles) return;
  byId("columns").dataset.titles = titles;
  const heads = tableColumns.map((column) => {
    const text = column.key ? html("button", { onclick: () => sortBy(column) }, column.title) : column.title;
    return html(
      "div",
      { role: "columnheader", title: column.title, class: column.isFigure && "figure" },
      text,
    );
  });
  byId("columns").replaceChildren(...heads);
}

function rowElement(value, at) {
  const cells = tableColumns.map(({ cell, isFigure }) =>
    html("div", { role: "gridcell", class: isFigure && "figure" }, cell(value)),
  );
  const attributes = { role: "row", id: `row${at}`, title: value.label, style: `top: ${at * ROW_HEIGHT}px` };
  Object.assign(attributes, { "aria-rowindex": at + 2, "aria-selected": value === state.value });
  return html("div", { ...attributes, onclick: () => choose(value, "table") }, cells);
}

function drawRows() {
  const table = byId("table");
  const first = Math.max(Math.floor(table.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
  const rows = tableRows.slice(first, first + Math.ceil(table.clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
  byId("rows").replaceChildren(...rows.map((value, at) => rowElement(value, first + at)));
  table.setAttribute("aria-activedescendant", table.querySelector('[aria-selected="true"]')?.id ?? "");
}

function listRows() {
  const { run, matches } = state;
  const isUsual = (value) => value.box || value.health !== "healthy" || value === state.value;
  const showsAll = byId("folded").checked;
  byId("folded-choice").hidden = run.listed.every((value) => value.box);
  tableRows = sortedRows(
    run.listed.filter((value) => (matches ? matches.has(value) : showsAll || isUsual(value))),
  );
  [...byId("columns").children].forEach((head, at) => {
    if (tableColumns[at].title !== sorting?.title) head.removeAttribute("aria-sort");
    else head.setAttribute("aria-sort", sorting.sign > 0 ? "ascending" : "descending");
  });
  byId("table").setAttribute("aria-rowcount", tableRows.length + 1);
  byId("rows").style.height = `${tableRows.length * ROW_HEIGHT}px`;
  drawRows();
}

function scrollToSelection(isNeighbour) {
  const table = byId("table"),
    at = tableRows.indexOf(state.value);
  const top = at * ROW_HEIGHT,
    room = table.clientHeight - HEAD_HEIGHT - ROW_HEIGHT;
  if (at >= 0 && (top < table.scrollTop || top > table.scrollTop + room)) {
    table.scrollTop = isNeighbour ? top - (top < table.scrollTop ? 0 : room) : top - 2 * ROW_HEIGHT;
  }
  drawRows();
}

function onTableKey(event) {
  const page = Math.floor(byId("table").clientHeight / ROW_HEIGHT) - 1;
  const step = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[
    event.key
  ];
  if (!step || !tableRows.length) return;
  event.preventDefault();
  choose(
    tableRows[Math.min(Math.max(tableRows.indexOf(state.value) + step, 0), tableRows.length - 1)],
    "keys",
  );
}

export function startTable() {
  byId("folded").onchange = listRows;
  byId("table").onscroll = drawRows;
  byId("table").onkeydown = onTableKey;
  watch(["run", "value", "matches", "size"], (changes) => {
    const isUpdate = changes.from === "data" && tableRows.length > 0;
    if ("run" in changes || "size" in changes) {
      tableColumns = columnsOf(state.run);
      byId("table-note").textContent = state.run.hasSteps
        ? "L2 norm and update are of the last sample, and the rest of all."
        : "";
      drawHead();
    }
    const isStale = ["run", "matches", "size"].some((name) => name in changes);
    if (isStale || !tableRows.includes(state.value)) listRows();
    if (!isUpdate) scrollToSelection(changes.from === "keys");
  });
}
