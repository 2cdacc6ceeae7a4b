// A strip of cells: the threads of a step, or the elements of a scalar or a buffer.

import { h } from "./dom.js";

// A strip with more cells shows a warp's worth, under an overview of them all.
const [MAX_UNWINDOWED, WINDOW, COLUMNS] = [64, 32, 16];
const OVERVIEW_PARTS = 256;
// The kinds of cell, by which of them matters most in an overview.
const KINDS = ["racing", "chosen", "source", "write", "read", "way", "active", "held"];
const FOLLOWED = KINDS.slice(0, 5);

/**
 * `kindsOf(at)` lists the kinds of a cell, and `cellAt(at)` gives its `{text, title, onclick}`.
 * With `indexOf`, each cell of a short strip has its index above it.
 * The window is at `start` if the user has put it there with `moveTo`, and else follows the marks.
 */
export function strip({ name, remark, count, kindsOf, cellAt, labelOf, indexOf, start, moveTo }) {
  const ranks = Array.from({ length: count }, (_, at) => rankOf(kindsOf(at)));
  const isLong = count > MAX_UNWINDOWED;
  const best = ranks.reduce((a, b) => Math.min(a, b), KINDS.length);
  const wanted = start ?? (best < FOLLOWED.length || KINDS[best] === "active" ? ranks.indexOf(best) : 0);
  const first = isLong ? Math.floor(Math.min(wanted, count - 1) / WINDOW) * WINDOW : 0;
  const end = isLong ? Math.min(first + WINDOW, count) : count;

  const cell = (_, offset) => {
    const { text, ...properties } = cellAt(first + offset);
    const tag = properties.onclick ? "button" : "span";
    const selector = [tag, text.length > 4 ? "cell.narrow" : "cell", ...kindsOf(first + offset)].join(".");
    return h(selector, { ...properties, tabIndex: -1 }, text);
  };
  const made = Array.from({ length: end - first }, cell);
  const indices = indexOf && !isLong ? made.map((_, at) => h("small.index", {}, indexOf(at))) : [];
  const isWide = made.some((it) => it.textContent.length > 5) || indices.some((it) => it.textContent.length > 6);
  const columns = Math.min(made.length, isWide ? COLUMNS / 2 : COLUMNS);
  const row = (_, number) => [indices, made].map((items) => items.slice(number * columns, (number + 1) * columns));
  const cells = h(isWide ? ".cells.wide" : ".cells", {}, Array.from({ length: Math.ceil(made.length / columns) }, row));
  cells.style.setProperty("--columns", columns);
  // The last row may be short, and its cells must still start a row of their own.
  made[Math.floor((made.length - 1) / columns) * columns]?.style.setProperty("grid-column-start", 1);
  const title = h("span.label", { title: `${name}: ${remark}` }, h("code", {}, name), h("small", {}, remark));
  const range = h("small", {}, `${labelOf(first)} to ${labelOf(end - 1)}`);
  const above = isLong && [overview(name, ranks, first, end, moveTo), range];
  return h(".strip", { role: "group", "aria-label": name }, title, above, cells);
}

const rankOf = (kinds) => Math.min(KINDS.length, ...kinds.map((kind) => KINDS.indexOf(kind)));

function overview(name, ranks, first, end, moveTo) {
  const size = Math.ceil(ranks.length / OVERVIEW_PARTS);
  const percent = (at) => `${(100 * at) / ranks.length}%`;
  const stops = [];
  for (let at = 0; at < ranks.length; at += size) {
    const kind = KINDS[Math.min(...ranks.slice(at, at + size))] ?? "blank";
    stops.push(`var(--${kind}) ${percent(at)} ${percent(at + size)}`);
  }
  const frame = h("i");
  Object.assign(frame.style, { left: percent(first), width: percent(end - first) });
  const onclick = ({ clientX }) => {
    const { left, width } = bar.getBoundingClientRect();
    moveTo(Math.max(0, Math.floor(((clientX - left) / width) * ranks.length)));
  };
  const bar = h("span.overview", { onclick, title: "Click to see that part" }, frame);
  bar.style.background = `linear-gradient(to right, ${stops})`;
  const arrow = (text, to, word) => {
    const properties = { "aria-label": `${word} of ${name}`, disabled: !(to in ranks) };
    return h("button.link", { ...properties, onclick: () => moveTo(to) }, text);
  };
  return [arrow("‹", first - 1, "Earlier part"), bar, arrow("›", end, "Later part")];
}
