// The tabs that show drawings: graphs, threads, shared memory and tensor cores.

import { h, menu, switches } from "./dom.js";
import { figure } from "./figure.js";
import { after } from "./listings.js";

const GRAPHS = [
  ["tensors", "Tensors"],
  ["axes", "One tensor"],
  ["exact", "Exact"],
  ["broadcast", "Broadcast"],
  ["loop", "Loop"],
];
const BLOCKS = [
  [0, "First block"],
  [-1, "Last block"],
];

export function graphPane(ui) {
  // A kernel stage shows the graph that it was lowered from.
  const upTo = ui.program.stages.slice(0, ui.stage.position + 1);
  const stage = upTo.findLast((it) => it.tensors).maker;
  const keyOf = (kind, name) => `graph/${stage.position}/${kind}${kind === "axes" ? `/${name}` : ""}`;
  const names = stage.tensors.filter((name) => ui.has(keyOf("axes", name)));
  const tensor = names.includes(ui.state.tensor) ? ui.state.tensor : names.at(-1);
  const kinds = GRAPHS.filter(([kind]) => ui.has(keyOf(kind, tensor)));
  const graph = among(kinds, ui.state.graph);
  const choices = names.map((name) => [name, name]);
  const when = stage.position ? `as it was ${after(stage)}` : "as in the input";
  const tools = [
    switches(kinds, graph, (value) => ui.set({ graph: value })),
    graph === "axes" && menu("Tensor", choices, tensor, (value) => ui.set({ tensor: value })),
    stage !== ui.stage && h("span.quiet", {}, when),
  ];
  const onPick = ({ tensor: name }) => {
    const line = stage.listing.lines.find((it) => name && it.name === name);
    if (line) ui.pick([line], false);
  };
  const actions = ({ tensor: name }) =>
    graph === "tensors" &&
    names.includes(name) &&
    h("button", { onclick: () => ui.set({ graph: "axes", tensor: name }) }, "Show its axes");
  return ui.withPart(keyOf(graph, tensor), (drawing) => figure(drawing, { tools, onPick, actions }), tools);
}

export function threadsPane(ui) {
  return ui.withPart("threads", ({ labels }) => {
    const isAtHand = (site, [block]) => ui.has(`threads/${site}/${block}`);
    const sites = [...labels.entries()].filter(([site]) => BLOCKS.some((it) => isAtHand(site, it)));
    const site = among(sites, ui.state.site);
    const blocks = BLOCKS.filter((it) => isAtHand(site, it));
    const block = among(blocks, ui.state.block);
    const tools = [
      menu("Access", sites, site, (value) => ui.set({ site: value })),
      switches(blocks, block, (value) => ui.set({ block: value })),
    ];
    return ui.withPart(`threads/${site}/${block}`, (drawing) => figure(drawing, { tools }), tools);
  });
}

export const sharedPane = (ui) => ui.withPart("shared", (drawing) => figure(drawing));

export const coresPane = (ui) =>
  ui.withPart("cores", ({ pictures }) => {
    const options = pictures.map((name) => [name, name[0].toUpperCase() + name.slice(1)]);
    const picture = among(options, ui.state.picture);
    const tools = [switches(options, picture, (value) => ui.set({ picture: value }))];
    return ui.withPart(`cores/${picture}`, (drawing) => figure(drawing, { tools }), tools);
  });

/** The value that is wanted if it is one of the options, and else the first option's. */
function among(options, wanted) {
  return (options.find(([value]) => value === wanted) ?? options[0])?.[0];
}
