// The tabs that show counts: one program's traffic, and two programs' profiles.

import { h, notice } from "./dom.js";
import { figure } from "./figure.js";
import { closest } from "./links.js";

export const total = ([label, value, meaning], change) =>
  h(".total", { title: meaning }, h("span", {}, label), h("b", {}, value), change);

export function trafficPane(ui) {
  const [stage, base] = [ui.stage.maker, ui.base?.maker];
  if (stage.tensors) {
    return notice("Traffic is counted on kernel IR. Step on to lower_to_loops or beyond.");
  }
  return ui.withPart(`traffic/${stage.position}`, ({ totals, sites, caption, worst }) => {
    const earlier = base && !base.tensors ? ui.part(`traffic/${base.position}`)?.totals : null;
    const compared = (now, at) => {
      const was = earlier?.[at]?.[1] ?? now[1];
      return total(now, was !== now[1] && h("small", { title: `after ${base.name}` }, `was ${was}`));
    };
    const lit = closest(ui.picked, stage.listing);
    const lineOf = (site) => stage.listing.lines[site.line - 1];
    const related = sites.filter((site) => lit.has(lineOf(site)));
    const chosen = related.find((it) => it === ui.state.access) ?? related[0] ?? sites[worst];
    const row = (site) => {
      const onclick = () => {
        ui.state.access = site;
        ui.pick([lineOf(site)]);
      };
      const cells = [`IR line ${site.line}`, site.access, site.verdict].map((text) => h("span", {}, text));
      const properties = { onclick, title: site.text, "aria-pressed": site === chosen };
      const selector = site.wasteful ? "button.site.wasteful" : "button.site";
      return h(selector, properties, cells, h("code", {}, site.text));
    };
    return [
      h(".totals", {}, totals.map(compared)),
      h(".caption", {}, caption),
      h(".sites", {}, sites.map(row)),
      chosen && figure(chosen.drawing, { tools: h("b", {}, `IR line ${chosen.line}: ${chosen.access}`) }),
    ];
  });
}

export const profilesPane = (ui) =>
  ui.withPart(`profiles/${ui.stage.position}`, ({ caption, figures }) => {
    const cells = (tag, texts) => texts.map((text) => h(tag, {}, text));
    const row = ([label, a, b]) =>
      h(a === b ? "tr" : "tr.differs", {}, h("th", {}, label), cells("td", [a, b]));
    return [
      h("table.profiles", {}, h("tr", {}, cells("th", ["", "a", "b"])), figures.map(row)),
      h(".caption", {}, caption),
    ];
  });
