// The selected blob: its figures, its charts, and what feeds and reads it.

import { linkTo } from "./address.js";
import { addDistributions } from "./distribution.js";
import { bars, breakable, byId, html } from "./dom.js";
import { figure, percent, shapeText, whole } from "./format.js";
import { known } from "./model.js";
import { addNorms, runKey } from "./norms.js";
import { replacePlots } from "./plot.js";
import { addProfile } from "./profile.js";
import { state, watch } from "./state.js";

const MOST_NEIGHBOURS = 40;

function figuresOf(value) {
  const terms = [
    ["error", value.error],
    ["own error", value.localError],
    ["cosine", value.cosine, 6],
    ["SNR, dB", value.snr],
  ]
    .filter(([, number]) => known(number))
    .map(([term, number, digits]) => [term, figure(number, digits)]);
  if (known(value.count)) {
    terms.push(
      ...["min", "max", "mean", "std"].map((name) => [name, figure(value[name], 4)]),
      [value.run.hasSteps ? "last L2 norm" : "L2 norm", figure(value.l2, 4)],
      ["zeros", percent(value.zeros, value.count)],
      ["NaN", whole(value.nans), value.nans],
      ["infinite", whole(value.infs), value.infs],
    );
  }
  if (known(value.updateRatio)) terms.push(["last update", figure(value.updateRatio, 2)]);
  if (known(value.clipped)) terms.push(["clipped", percent(value.clipped, 1)]);
  if (!terms.length) return html("p", {}, html("small", {}, "It was not measured."));
  const entries = terms.map(([term, text, isBad]) =>
    html("div", {}, html("dt", {}, term), html("dd", { class: isBad ? "bad" : undefined }, text)),
  );
  return html("dl", {}, entries);
}

function factsOf(value, peers) {
  const { maker } = value;
  const kind = [value.role, value.dtype, shapeText(value)].filter(Boolean).join(", ");
  const origin = maker ? `from op ${maker.index} (${maker.type})` : "from outside the net";
  return [
    html(
      "p",
      {},
      value.verdict && html("mark", { class: value.health }, value.verdict),
      ` ${kind}, ${origin}`,
    ),
    maker && !maker.parent && html("p", {}, html("small", {}, "Its op is folded away in the graph.")),

    maker?.source && html("p", {}, html("small", {}, breakable(maker.source))),
    value.history?.mins.length > 1 && html("p", {}, html("small", {}, "Of all the samples together:")),
    ...peers.flatMap((peer) => [peers.length > 1 && runKey(peer.run), figuresOf(peer)]),
  ].filter(Boolean);
}

function neighbour(value, op) {
  const words = [
    op ? `op ${op.index} (${op.type})` : value.role,
    shapeText(value),
    known(value.min) && `${figure(value.min)} to ${figure(value.max)}`,
    value.nans && `${whole(value.nans)} NaN`,
    value.infs && `${whole(value.infs)} infinite`,
    known(value.error) && `error ${figure(value.error, 2)}`,
  ];
  return html(
    "li",
    { class: value.health },
    linkTo(value),
    html("small", {}, words.filter(Boolean).join(", ")),
    bars(value.bars),
  );
}

function neighbourList(title, pairs) {
  if (!pairs.length) return [];
  const more =
    pairs.length > MOST_NEIGHBOURS && html("li", {}, `and ${whole(pairs.length - MOST_NEIGHBOURS)} more`);
  const items = pairs.slice(0, MOST_NEIGHBOURS).map((pair) => neighbour(...pair));
  return [html("h3", {}, title), html("ul", { "aria-label": title }, items, more)];
}

function neighboursOf(value) {
  const { maker, readers, run } = value;
  if (!run.hasGraph) return [];
  return [
    ...neighbourList(
      "Inputs",
      (maker?.inputs ?? []).map((input) => [input]),
    ),
    ...neighbourList(
      "Other outputs",
      (maker?.outputs ?? []).filter((output) => output !== value).map((output) => [output]),
    ),
    ...neighbourList(
      "Readers",
      readers.map((op) => [op.outputs[0], op]),
    ),
  ];
}

function drawDetails(changes) {
  const { value, runs } = state,
    panel = byId("details");
  if (!value) return;
  const isReaders =
    changes.from === "address" ? Boolean(location.hash) : !["data", "run"].includes(changes.from);
  if ("value" in changes && isReaders) document.body.classList.add("inspecting");
  const hadFocus = panel.contains(document.activeElement);
  const peers = runs.map((run) => run.byLabel.get(value.label)).filter(Boolean);
  const sampled = peers.filter((peer) => peer.history);
  byId("chosen").replaceChildren(...breakable(value.label));
  byId("facts").replaceChildren(...factsOf(value, peers));
  byId("neighbours").replaceChildren(...neighboursOf(value));
  replacePlots(byId("charts"), () => {
    const overSteps = sampled.filter(({ history }) => history.mins.length > 1);
    if (overSteps.length) addNorms(byId("charts"), overSteps);
    addDistributions(byId("charts"), sampled);
  });
  replacePlots(byId("profile"), () => addProfile(byId("profile"), value));
  if (changes.from === "link") panel.scrollTop = 0;
  if (hadFocus && !panel.contains(document.activeElement)) panel.focus({ preventScroll: true });
}

export function startDetails() {
  const dismiss = () => document.body.classList.remove("inspecting");
  byId("details").tabIndex = -1;
  byId("dismiss").onclick = dismiss;
  document.addEventListener("keydown", (event) => event.key === "Escape" && dismiss());
  document.body.classList.toggle("inspecting", Boolean(location.hash));
  watch(["value", "span", "valueScale", "theme", "size"], drawDetails);
}
