// Starts the views, and hands them the data.

import { followAddresses, valueAt } from "./address.js";
import { startDetails } from "./details.js";
import { byId, offer } from "./dom.js";
import { startGraph } from "./graph.js";
import { follow } from "./live.js";
import { firstChoice, loadRun } from "./model.js";
import { startOverview } from "./overview.js";
import { matchesOf, showMatchCount, startSearch } from "./search.js";
import { choose, state, update, watch } from "./state.js";
import { startTable } from "./table.js";

/** What the reader chose stays chosen. Until then, the page goes to the first fault. */
function showData(data) {
  const runs = data.runs.map(loadRun);
  const kept = location.hash && state.value && runs[state.run.number].byLabel.get(state.value.label);
  const value = kept || valueAt(location.hash, runs);
  update({ runs, run: value?.run ?? runs[0], value, from: "data" });
}

function offerRuns() {
  offer(
    byId("runs"),
    state.runs.map((run) => [run, run.name]),
    state.run,
    (run) => {
      const value = run.byLabel.get(state.value?.label) ?? firstChoice(run);
      if (value) choose(value, "run");
    },
  );
}

function start() {
  const data = JSON.parse(byId("data").textContent);
  byId("plain").remove();
  watch(["run"], () => (state.matches = matchesOf(state.run)));
  watch(["run"], offerRuns);
  watch(["run", "matches"], showMatchCount);
  for (const view of [startSearch, startOverview, startGraph, startTable, startDetails, followAddresses])
    view();
  showData(data);

  matchMedia("(prefers-color-scheme: dark)").onchange = () => update({ theme: true });
  let width = innerWidth; // a phone's height changes whenever its address bar slides
  addEventListener("resize", () => {
    if (innerWidth !== width) update({ size: (width = innerWidth) });
  });
  if (data.version) follow(data.version, showData);
  performance.mark("usable");
}

start();
