// What the page is made of. Names and messages come from clients, so they only ever become text nodes.

import { count, size } from "./format.js";
import { patch } from "./patch.js";

/** A table with more columns needs a wide screen to be shown as one. */
const FEW_COLUMNS = 4;
/** @type {Record<string, string>} */
const VERDICTS = {
  ok: "good", healthy: "good", good: "good", available: "good", leader: "good", follower: "good", works: "good",
  failed: "bad", hung: "bad", lost: "bad", unreachable: "bad", damaged: "bad", failing: "bad", denied: "bad",
};

/** @type {(id: string) => HTMLElement} */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @type {(contents: Content[]) => Node[]} */
const nodes = (contents) =>
  contents.filter((one) => one !== "").map((one) => (one instanceof Node ? one : new Text(String(one))));
/** @type {(id: string, ...contents: Content[]) => void} */
export const show = (id, ...contents) => patch(byId(id), nodes(contents));

/** @type {(className: string, text: string) => void} */
export function showInAll(className, text) {
  for (const place of document.getElementsByClassName(className)) patch(place, nodes([text]));
}

/** @type {(name: string, className: string, ...children: Content[]) => HTMLElement} */
export function element(name, className, ...children) {
  const node = document.createElement(name);
  if (className) node.className = className;
  node.append(...nodes(children));
  return node;
}

/** @type {(key: string, node: HTMLElement) => HTMLElement} */
export function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

/** @type {(...contents: Content[]) => HTMLElement} */
export const note = (...contents) => element("p", "note", ...contents);
/** @type {(word: string) => HTMLElement} */
export const verdict = (word) => element("span", VERDICTS[word] ?? "doubtful", word);
/** @type {(listed: unknown[], all: number) => Content} */
export const andMore = (listed, all) => (all > listed.length ? note(`And ${count(all - listed.length)} more.`) : "");

// A size, with the exact number under the pointer.
/** @type {(number: number | null | undefined) => HTMLElement} */
export function bytes(number) {
  if (number === null || number === undefined) return element("span", "note", "unknown");
  const node = element("data", "", size(number));
  node.setAttribute("value", String(number));
  node.title = `${count(number)} bytes`;
  return node;
}

/** @type {(parts: number[], whole: number) => HTMLElement} */
export function bar(parts, whole) {
  const spans = parts.map((part, number) => {
    const span = element("span", `series-${number}`);
    span.style.width = `${whole ? Math.min(100, (100 * part) / whole) : 0}%`;
    return span;
  });
  return element("div", "bar", ...spans);
}

// A bar towards a limit, whose colour warns.
/** @type {(fraction: number) => HTMLElement} */
export function gauge(fraction) {
  const node = bar([fraction], 1);
  if (fraction >= 0.9) node.classList.add(fraction >= 1 ? "full" : "nearly-full");
  return node;
}

// Where it is too narrow, each row becomes a card whose cells carry their titles.
/** @type {<Row>(rows: Row[], key: (row: Row) => string, ifEmpty: string, columns: Column<Row>[]) => HTMLElement} */
export function table(rows, key, ifEmpty, columns) {
  if (!rows.length) return note(ifEmpty);
  const head = element("tr", "", ...columns.map(([title, kind]) => element("th", kind, title)));
  const body = rows.map((row) => keyed(key(row), element("tr", "", ...columns.map(([title, kind, content]) => {
    const cell = element("td", kind, ...[content(row)].flat());
    cell.dataset.title = title;
    return cell;
  }))));
  const width = columns.length > FEW_COLUMNS ? "wide" : "";
  return element("table", width, element("thead", "", head), element("tbody", "", ...body));
}
