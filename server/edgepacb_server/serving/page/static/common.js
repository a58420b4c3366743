// What every part of the page uses. Text from the server only ever goes into textContent, so it stays text.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);

export function write(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// Give a list these children, and move none that is in place already, so that it keeps the keyboard's focus.
export function arrange(list, children) {
  const wanted = new Set(children);
  for (const child of [...list.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, at) => list.children[at] === child || list.insertBefore(child, list.children[at] ?? null));
}

export function address(path, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value !== undefined && value !== "");
  return `${path}?${new URLSearchParams(given)}`;
}

export async function ask(path, parameters = {}, method = "GET") {
  const response = await fetch(address(path, parameters), { method, signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw Object.assign(new Error(await response.text()), { answered: true });
  return response.json();
}

export function bytes(count) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log10(count || 1) / 3)));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.max(1, Math.round(seconds / size))} ${unit}`;
}

export const clock = (at) => new Date(1000 * at).toLocaleTimeString();
export const day = (at) => new Date(1000 * at).toLocaleDateString(undefined, { dateStyle: "full" });
export const moment = (at) => (day(at) === day(Date.now() / 1000) ? clock(at) : new Date(1000 * at).toLocaleString());
