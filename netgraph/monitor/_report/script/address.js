// The selection's place in the URL, and in the browser's history.

import { breakable, html } from "./dom.js";
import { firstChoice } from "./model.js";
import { choose, state, watch } from "./state.js";

// A notebook's frame has no address of its own.
const hasAddress = location.protocol !== "about:";
let pendingAddress;

function addressOf(value) {
  const blob = encodeURIComponent(value.label).replaceAll("%2F", "/");
  return `#blob=${blob}${value.run.number ? `&run=${value.run.number + 1}` : ""}`;
}

/** An address that names nothing gives the page's first choice. */
export function valueAt(address, runs) {
  const fields = new URLSearchParams(address.slice(1));
  const run = runs[(fields.get("run") ?? 1) - 1] ?? runs[0];
  return run.byLabel.get(fields.get("blob")) ?? firstChoice(run);
}

export const linkTo = (value) => html("a", { href: addressOf(value) }, breakable(value.label));

export function followAddresses() {
  document.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="#"]');
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    choose(valueAt(link.getAttribute("href"), state.runs));
  });
  if (!hasAddress) return;
  addEventListener("popstate", () => {
    const value = valueAt(location.hash, state.runs);
    if (value) choose(value, "address");
  });
  watch(["value"], ({ value, from }) => {
    if (from === "data") return;
    clearTimeout(pendingAddress);
    if (!value || from === "address" || location.hash === addressOf(value)) return;
    // A held arrow key would fill the history, and browsers limit how often it may change.
    if (from === "keys")
      pendingAddress = setTimeout(() => history.pushState(null, "", addressOf(value)), 250);
    else history.pushState(null, "", addressOf(value));
  });
}
