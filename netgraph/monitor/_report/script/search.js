// Finding blobs by the words of their names, ops, roles and findings.

import { byId } from "./dom.js";
import { whole } from "./format.js";
import { choose, state, update } from "./state.js";

const wordsOf = (text) => text.toLowerCase().match(/\p{L}+|\p{N}+/gu) ?? [];

function textOf(value) {
  const { maker, op } = value;
  const parts = [value.label, value.box?.parent.path.replace(/ops \d+ to \d+/g, ""), maker?.name, op?.type];
  parts.push(value.role, value.verdict, value.dtype, `op ${value.at}`);
  if (value.nans) parts.push("nan");
  if (value.infs) parts.push("inf");
  return ` ${parts.map((part) => wordsOf(part ?? "").join(" ")).join(" | ")} `;
}

/** Numbers match whole, and a word can go on before its number: "layer 3" finds `layers.3`. */
function patternOf(term) {
  const words = wordsOf(term).map((word) => (/\p{N}/u.test(word) ? `(?<= )${word}(?= )` : `${word}\\p{L}*`));
  return new RegExp(words.join(" "), "u");
}

/** A number belongs to the word before it, unless nothing is found that way. */
export function matchesOf(run) {
  const query = byId("search").value.trim();
  if (!query) return null;
  const rows = run.listed.length ? run.listed : run.values;
  const having = (terms) => {
    const patterns = terms.filter((term) => wordsOf(term).length).map(patternOf);
    const signs = terms.filter((term) => !wordsOf(term).length);
    return rows.filter(
      (value) =>
        patterns.every((pattern) => pattern.test((value.text ??= textOf(value)))) &&
        signs.every((term) => value.label.includes(term)),
    );
  };
  const found = having(query.split(/\s+(?!\s|\d+(?:\s|$))/));
  return new Set(found.length ? found : having(query.split(/\s+/)));
}

export function showMatchCount() {
  const { matches, run } = state;
  byId("matches").textContent = matches ? `${whole(matches.size)} of ${whole(run.listed.length)}` : "";
}

export function startSearch() {
  const box = byId("search");
  box.oninput = () => update({ matches: matchesOf(state.run) });
  box.onkeydown = (event) => {
    const step = { Enter: event.shiftKey ? -1 : 1, ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step || !state.matches?.size) return;
    event.preventDefault();
    const found = [...state.matches];
    const at = found.indexOf(state.value);
    choose(found.at(at < 0 ? Math.min(step, 0) : (at + step) % found.length), "keys");
  };
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target === box) return;
    event.preventDefault();
    box.focus();
    box.select();
  });
}
