// Following a run that is still going, through the server that sent the page.

import { byId } from "./dom.js";

const PAUSE_MS = 1000;

/** The server escapes every name in its markup. Lists that were open stay open. */
function replaceFindings(markup) {
  const section = byId("findings"),
    folds = () => [...section.querySelectorAll("details")];
  const wereOpen = folds().map((each) => each.open);
  const scrolled = [...section.querySelectorAll(".list")].map((each) => each.scrollTop);
  section.innerHTML = markup;
  folds().forEach((each, at) => (each.open = Boolean(wereOpen[at])));
  section.querySelectorAll(".list").forEach((each, at) => (each.scrollTop = scrolled[at] ?? 0));
}

/** Calls `show(data)` with each version after this one. */
export async function follow(version, show) {
  let status = "Following";
  for (;;) {
    byId("live").textContent = status;
    await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
    if (document.hidden) continue;
    const response = await fetch(`data.json?after=${version}`).catch(() => null);
    if (!response?.ok) {
      status = response ? await response.text() : "The server has stopped.";
    } else if (response.status === 204) {
      status = status.startsWith("Following") ? status : "Following";
    } else {
      const data = await response.json();
      ({ version } = data);
      status = `Following, updated at ${new Date().toLocaleTimeString()}`;
      replaceFindings(data.findings);
      show(data);
    }
  }
}
