// Elements are built from text nodes, never from markup, so that a model's names stay text.

export const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else if (value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter(Boolean));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** A name that wraps only after its separators. */
export const breakable = (name) => name.split(/(?<=[/._])/).flatMap((part) => [part, html("wbr")]);

/** One button for each of `options`, a list of [key, text]. A single option is no choice. */
export function offer(element, options, chosen, choose) {
  const hadFocus = element.contains(document.activeElement);
  const buttons = options.map(([key, text]) =>
    html("button", { "aria-pressed": key === chosen, onclick: () => choose(key) }, text),
  );
  element.replaceChildren(...buttons);
  element.hidden = options.length < 2;
  if (hadFocus) element.querySelector('[aria-pressed="true"]')?.focus({ preventScroll: true });
  return element;
}

/** A histogram in a table's cell. `heights` has a digit for each bar. */
export function bars(heights) {
  if (!heights) return null;
  const outline = [...heights].map((height) => `V${18 - 2 * height}h2.5`).join("");
  return svg("svg", { class: "bars", width: 45, height: 18 }, svg("path", { d: `M0 18${outline}V18` }));
}

const ruler = document.createElement("canvas").getContext("2d");

export function textWidth(text, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  return Math.ceil(ruler.measureText(text).width);
}
