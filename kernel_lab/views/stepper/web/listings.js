// The tabs that show code: the IR, the emitted source, and the assembly.

import { diffView, listingView, wholeListing } from "./code.js";
import { copyButton } from "./copying.js";
import { h, menu, switches } from "./dom.js";
import { closest } from "./links.js";
import { assemblyListing } from "./program.js";
import { total } from "./traffic.js";

const LAYOUTS = [
  [false, "Side by side"],
  [true, "Unified"],
];

const HEATS = [
  ["instructions", "Instructions"],
  ["divergence", "Divergence"],
  ["flops", "Flops"],
  ["shared_accesses", "Shared accesses"],
];

// For each part, its listing. A picked line must outlive a redraw.
const assemblies = new WeakMap();

export const after = (stage) => (stage.position ? `after ${stage.name}` : "input");

/** A side is `{listing, title}`. Its heading shows its `control`, if it has one, or the title. */
function heading({ listing, title, control, tool }, ...tools) {
  const name = control ?? h("span.title", { title }, title);
  return h(".heading", {}, name, h("span.spacer"), tools, tool, copyButton(listing, title));
}

function column(ui, side, ...tools) {
  const view = listingView(side.listing, closest(ui.picked, side.listing), () => ui.paint());
  return h(".column", {}, heading(side, tools), view);
}

const columns = (ui, ...sides) => h(".columns", {}, sides.map((side) => column(ui, side)));

function compared(ui, left, right) {
  if (left.listing.language !== right.listing.language) return columns(ui, left, right);
  const lit = new Set([left, right].flatMap((side) => [...closest(ui.picked, side.listing)]));
  const { unified } = ui.state;
  const layout = switches(LAYOUTS, unified, (value) => ui.set({ unified: value }));
  const view = diffView(left.listing, right.listing, lit, unified, () => ui.paint());
  return h(".column", {}, h(".pair", {}, heading(left), heading(right, layout)), view);
}

/** Only earlier stages are offered, so a comparison never runs backward. */
function baseMenu(ui) {
  const earlier = ui.program.stages.slice(0, ui.stage.position);
  const bases = earlier.map((it) => [it.position, it.name]);
  bases.unshift([null, `the stage before: ${earlier.at(-1).name}`]);
  return h("label", {}, "from", menu("Compare with", bases, ui.chosenBase, (base) => ui.set({ base })));
}

/** The stage alone, with each line's work as a bar. A diff would fold most of the lines away. */
function heated(ui, side, key) {
  const { heat } = ui.state;
  const build = ({ work, counted }) => {
    const counts = new Map(work.map((it) => [it.line, it[heat]]));
    const isShare = heat === "divergence";
    const most = isShare ? 1 : Math.max(1, ...counts.values());
    const heatOf = ({ number }) => {
      const count = counts.get(number) ?? 0;
      const text = count.toLocaleString("en", isShare ? { style: "percent" } : {});
      return { share: count / most, text: count ? text : "" };
    };
    const control = switches(HEATS, heat, (value) => ui.set({ heat: value }));
    const view = wholeListing(side.listing, heatOf);
    return [h(".column", {}, heading({ ...side, control }), view), h(".caption", {}, counted)];
  };
  return ui.withPart(key, build, side.tool);
}

export function irPane(ui) {
  const { stage, base, state } = ui;
  const key = `traffic/${stage.maker.position}`;
  const isCounted = !stage.tensors && ui.program.tabs.includes("traffic") && ui.has(key);
  const onclick = () => ui.set({ heat: state.heat ? null : HEATS[0][0] });
  const toggle = { onclick, "aria-pressed": Boolean(state.heat), title: "Count the work of each line" };
  const own = { listing: stage.listing, title: after(stage), tool: isCounted && h("button", toggle, "Heat") };
  if (isCounted && state.heat) return heated(ui, own, key);
  if (stage.rival) {
    if (!stage.changed) return columns(ui, { ...own, title: `${own.title}: the same in a and b` });
    const title = (side) => `${side}, ${[side, ""].includes(stage.onlyIn) ? own.title : "without this pass"}`;
    return compared(ui, { ...stage.rival, title: title("a") }, { ...own, title: title("b") });
  }
  if (!base) return columns(ui, own);
  if (base.listing === stage.listing) {
    const control = [baseMenu(ui), h("span.title", {}, `${own.title}: no change`)];
    return columns(ui, { ...own, control });
  }
  return compared(ui, { listing: base.listing, title: after(base), control: baseMenu(ui) }, own);
}

export function sourcePane(ui) {
  const { stage, program } = ui;
  const emitted = (listing, prefix = "") => ({
    listing,
    title: `${prefix}${listing.title}, from the last stage`,
  });
  if (program.rivalSource) {
    return compared(ui, emitted(program.rivalSource, "a: "), emitted(program.source, "b: "));
  }
  return columns(ui, { listing: stage.listing, title: after(stage) }, emitted(program.source));
}

export const assemblyPane = (key) => (ui) =>
  ui.withPart(key, (part) => {
    const { title, kernels, text, sourceLines } = part;
    if (!assemblies.has(part)) assemblies.set(part, assemblyListing(text, sourceLines, ui.program.source));
    const usage = ({ name, totals, limit }) => [
      kernels.length > 1 && h("code", {}, name),
      h(".totals", {}, totals.map((it) => total(it))),
      limit && h(".caption", {}, limit),
    ];
    return [
      h(".usage", {}, kernels.map(usage)),
      columns(ui, { listing: ui.stage.listing, title: after(ui.stage) }, { listing: assemblies.get(part), title }),
    ];
  });
