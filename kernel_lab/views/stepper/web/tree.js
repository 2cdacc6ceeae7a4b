// The way that a value came, drawn as the textbooks draw a scan: its sources along the top, and
// each result under the last of its operands.

import { h, notice, plural, svg } from "./dom.js";
import { abbreviated, describeEvent, nameOfElement } from "./trace.js";

const MAX_EDGES = 40_000;
// Up to these, nodes have their values written in them, and then at least a tooltip and a click.
const [MAX_LABELLED_COLUMNS, MAX_CLICKABLE] = [32, 1500];
const [WIDTH, HEIGHT, TOP] = [715, 150, 14];

/** Gives `{element, hasCrossings}`. `graph` is from `ancestry`. `goTo` gets the event of a clicked node. */
export function treeOf(graph, goTo) {
  const { nodes, columns, rows } = arrange(graph);
  const edges = nodes.flatMap((node) => node.operands.map((operand) => [operand, node]));
  if (!columns) return null;
  if (edges.length > MAX_EDGES) return { element: notice(`It took ${plural(edges.length, "operand")}: too many to draw.`) };

  const isLabelled = columns <= MAX_LABELLED_COLUMNS && nodes.length <= MAX_CLICKABLE;
  const digits = isLabelled ? Math.max(...nodes.map(({ event }) => abbreviated(event.value).length)) : 0;
  const half = Math.max(16, digits * 2.8 + 3);
  const longest = Math.max(digits + 1, ...nodes.slice(0, isLabelled ? columns : 0).map((it) => labelOf(it).length));
  const across = isLabelled ? Math.max(38, longest * 5.6 + 4, Math.min(WIDTH / columns, 64)) : (WIDTH - 20) / columns;
  const down = Math.min(34, Math.max((HEIGHT - TOP) / rows, isLabelled ? 21 : 3));
  const x = (node) => 10 + (node.column + 0.5) * across;
  const y = (node) => TOP + 8 + node.row * down;

  const path = (kind, parts) => svg("path", { class: `kl-${kind}`, d: parts.join("") });
  const line = ([from, to]) => `M${x(from)} ${y(from)}L${x(to)} ${y(to)}`;
  const crosses = ([from, to]) => to.fromOthers.has(from);
  const mark = (node) => {
    const { event } = node;
    const kind = node === nodes.at(-1) ? "chosen" : event.isLoad ? "source" : "way";
    const shapes = isLabelled
      ? [svg("rect", { x: -half, y: -7, width: 2 * half, height: 14, rx: 3 }), svg("text", { y: 3 }, abbreviated(event.value))]
      : [svg("circle", { r: Math.max(1.5, Math.min(3.5, across / 2, down / 2)) })];
    const name = isLabelled && event.isLoad && svg("text", { y: -11 }, labelOf(node));
    const properties = { class: `kl-${kind}`, transform: `translate(${x(node)} ${y(node)})` };
    const made = svg("g", properties, svg("title", {}, describeEvent(event)), shapes, name);
    return Object.assign(made, { onclick: () => goTo(event) });
  };
  const drawing = svg(
    "svg",
    { width: 20 + columns * across, height: y({ row: rows - 1 }) + 10 },
    path("within", edges.filter((edge) => !crosses(edge)).map(line)),
    path("across", edges.filter(crosses).map(line)),
    (nodes.length <= MAX_CLICKABLE ? nodes : nodes.slice(-1)).map(mark),
  );
  return { element: h(".tree", {}, drawing), hasCrossings: edges.some(crosses) };
}

const labelOf = ({ event }) => nameOfElement(event.place, event.element);

/** The loads come first. A copy is drawn as its original, and a constant is not drawn. */
function arrange(graph) {
  const nodes = inReadingOrder(sourcesIn(graph)).map((event, column) => ({ event, column, row: 0, operands: [] }));
  const nodeOf = new Map(nodes.map((node) => [node.event, node]));
  const depths = nodes.map(() => 0);
  const last = [...graph.keys()].at(-1);
  // The event in which a thread first had each value. A load is that of whichever thread uses it.
  const firsts = new Map();
  for (const [event, parents] of graph) {
    const isOthers = (first) => first?.noun === "thread" && event.noun === "thread" && first.thread !== event.thread;
    const operands = [...new Set(parents.map((parent) => nodeOf.get(parent)).filter(Boolean))];
    if (operands.length === 1 && operands[0].event.value === event.value && event !== last) {
      nodeOf.set(event, operands[0]);
      firsts.set(event, firsts.get(parents.find((parent) => nodeOf.has(parent))) ?? event);
    } else if (operands.length) {
      const most = (key) => operands.reduce((a, operand) => Math.max(a, operand[key]), 0);
      const column = most("column");
      const row = (depths[column] = Math.max(most("row"), depths[column]) + 1);
      const fromOthers = new Set(parents.filter((it) => isOthers(firsts.get(it))).map((it) => nodeOf.get(it)));
      nodes.push(nodeOf.set(event, { event, column, row, operands, fromOthers }).get(event));
      firsts.set(event, event);
    }
  }
  return { nodes, columns: depths.length, rows: depths.reduce((a, b) => Math.max(a, b), 0) + 1 };
}

export const sourcesIn = (graph) => [...graph.keys()].filter((event) => event.isLoad);

/** By element. Arrays are dealt into each other, so that `x[i]` stands beside `w[i]`. */
function inReadingOrder(loads) {
  const counts = new Map();
  const rank = ({ place }) => counts.set(place, (counts.get(place) ?? 0) + 1).get(place);
  const ranked = loads.sort((a, b) => a.element - b.element).map((event) => [rank(event), event]);
  return ranked.sort(([m, a], [n, b]) => m - n || a.place.number - b.place.number).map(([, event]) => event);
}
