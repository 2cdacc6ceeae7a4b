// The stepper. It holds every stage's text, so a step never waits for Python. What is slow to
// make, such as a graph's layout, is a "part", which it asks its host for when first needed.

import { listingView } from "./code.js";
import { fill, h, menu, notice, plural, reveal } from "./dom.js";
import { closest, lightUp } from "./links.js";
import { PANES } from "./panes.js";
import { unpack } from "./program.js";

const VERDICTS = { ok: "✓", unchanged: "✓", bad: "✗", "not run": "·" };
const REGIONS = "header alerts passes about python more tabs pane status".split(" ");

export class Stepper {
  /** `host.load(key)` promises a part. `host.live` says whether Python is there to run things. */
  constructor(root, host) {
    this.root = root;
    this.host = host;
    this.state = { tab: "diff", base: null, graph: "tensors", site: 0, block: -1, unified: false };
    for (const name of REGIONS) this[name] = h(`.${name}`);
    this.slider = h("input", { type: "range", min: 0, "aria-label": "Stage" });
    this.slider.oninput = () => this.set({ stage: this.slider.valueAsNumber });
    this.comparison = h("label");
    const arrow = (text, title, by) => h("button", { title, onclick: () => this.step(by) }, text);
    const hide = (event) => this.set({ hideUnchanged: event.target.checked });
    const controls = h(
      ".bar.controls",
      {},
      h("span.switches", {}, arrow("◀", "Previous (←)", -1), arrow("▶", "Next (→)", 1)),
      this.slider,
      this.comparison,
      h("label", {}, h("input", { type: "checkbox", onchange: hide }), "hide unchanged"),
    );
    const story = h(".story", {}, this.about, this.python);
    const main = h(".main", {}, controls, story, this.more, this.tabs, this.pane, this.status);
    fill(root, this.header, this.alerts, h(".body", {}, this.passes, main));
    root.addEventListener("keydown", (event) => this.onKey(event));
    root.addEventListener("click", (event) => this.onClick(event));
  }

  /** Show a program. A recompiled one opens at the pass that was being looked at. */
  show(record) {
    const name = this.program && this.stage.name;
    const isRepeat = name && this.program.stages.find((it) => it.name === name) !== this.stage;
    this.program = unpack(record);
    this.parts = new Map();
    this.picked = [];
    const same = this.program.stages.filter((it) => it.name === name).at(isRepeat ? -1 : 0);
    const stage = same && !record.failure ? same.position : record.start.stage;
    const tab = name && record.tabs.includes(this.state.tab) ? this.state.tab : record.start.tab;
    Object.assign(this.state, { stage, tab, base: null });
    this.showReport(record.report);
  }

  showReport(report) {
    this.report = report;
    this.checking = false;
    if (report?.findings.length) this.jumpTo(report.findings[0]);
    else this.set({});
  }

  get stage() {
    return this.program.stages[this.state.stage];
  }

  get base() {
    return this.program.stages[this.state.base ?? this.state.stage - 1];
  }

  set(changes) {
    Object.assign(this.state, changes);
    this.keepingFocus(() => {
      this.drawHeader();
      this.drawPasses();
      this.drawStory();
      this.drawPane();
    });
  }

  step(by) {
    const shown = this.program.stages.filter((stage) => this.isListed(stage));
    const at = Math.max(0, Math.min(shown.length - 1, shown.indexOf(this.stage) + by));
    this.set({ stage: shown[at].position });
  }

  isListed(stage) {
    return !this.state.hideUnchanged || stage.changed || !stage.position || stage === this.stage;
  }

  /** Light up the relatives of these lines. A pane that was clicked in is not redrawn. */
  pick(lines, redraw = true) {
    this.picked = lines;
    if (redraw) this.keepingFocus(() => this.drawPane());
    this.paint();
    reveal(this.python.lastChild, this.python.querySelector(".kl-lit"));
  }

  jumpTo(finding) {
    const { lines } = this.program.stages[finding.stage].listing;
    const hasLines = finding.lines.length > 0;
    this.picked = finding.lines.map((number) => lines[number - 1]).filter(Boolean);
    this.set({ stage: finding.stage, base: null, tab: hasLines ? "diff" : this.state.tab });
    this.pick(this.picked, false);
  }

  async check() {
    const { program } = this;
    this.checking = true;
    this.set({});
    const report = await this.host.load("check");
    if (program !== this.program) return;
    this.showReport(report.missing ? { summary: report.missing, findings: [] } : report);
  }

  /** A part, if it has come. If not, it is asked for, and the pane is redrawn when it comes. */
  part(key) {
    const { parts } = this;
    this.needed.add(key);
    if (!parts.has(key)) {
      parts.set(key, null);
      this.host.load(key).then((part) => {
        parts.set(key, part);
        if (parts === this.parts && this.needed.has(key)) this.keepingFocus(() => this.drawPane());
      });
    }
    return parts.get(key);
  }

  withPart(key, build, tools = null) {
    const part = this.part(key);
    if (part && !part.missing) return build(part);
    const waiting = h(".notice.waiting", {}, "Waiting for Python…");
    return [tools && h(".bar", {}, tools), part ? notice(part.missing) : waiting];
  }

  // Events

  onKey(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || event.key === "Tab") return;
    event.stopPropagation();
    if (event.target.tagName === "SELECT") return;
    const far = this.program.stages.length;
    const by = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -far, End: far };
    const tab = this.program.tabs[event.key - 1];
    if (event.key in by) this.step(by[event.key]);
    else if (event.key === "Escape") this.pick([], false);
    else if (tab) this.set({ tab });
    else return;
    event.preventDefault();
  }

  onClick(event) {
    const element = event.target.closest(".kl-line");
    if (!element || !getSelection().isCollapsed) return;
    const lines = this.picked.length === 1 && this.picked[0] === element.line ? [] : [element.line];
    const box = element.closest(".kl-code");
    const isInPane = this.pane.contains(box);
    this.pick(lines, !isInPane);
    if (!isInPane) return;
    // The other column may have folded the relatives away, or scrolled past them.
    for (const other of this.pane.querySelectorAll(".kl-code")) {
      if (other === box || !lines.length) continue;
      const { listing } = other.querySelector(".kl-line").line;
      const view = listingView(listing, closest(lines, listing), () => this.paint());
      fill(other, [...view.children]);
      this.paint();
      reveal(other, other.querySelector(".kl-lit"));
    }
  }

  /** Redrawing may remove the focused button, and then keys would go to the notebook. */
  keepingFocus(redraw) {
    const isInside = this.root.matches(":focus-within");
    if (isInside && !this.slider.matches(":focus")) this.root.focus({ preventScroll: true });
    redraw();
  }

  // Drawing

  drawHeader() {
    const { program, report, checking } = this;
    const title = "Run every stage in the simulator, and compare it with the reference";
    const check = { title, disabled: checking, onclick: () => this.check() };
    fill(
      this.header,
      h("b", {}, program.name),
      program.target && h("span.badge", {}, program.target),
      program.specializedFor && h("span.badge", {}, `specialized for ${program.specializedFor}`),
      h("span.quiet.where", { title: program.runsOn }, program.runsOn),
      report?.ok && h("span.good", {}, `✓ ${report.summary}`),
      this.host.live && program.checkable && h("button", check, checking ? "Checking…" : "Check"),
    );
    const finding = (it) => {
      const onclick = () => this.jumpTo(it);
      return h("button.alert", { onclick, title: "Show its IR lines" }, it.message);
    };
    fill(
      this.alerts,
      program.failure && h(".alert", {}, program.failure),
      report && !report.ok && !report.findings.length && h(".alert", {}, report.summary),
      report?.findings.map(finding),
    );
  }

  drawPasses() {
    const { stages } = this.program;
    const entry = (stage) => {
      const verdict = this.report?.verdicts?.[stage.position];
      const [added, removed] = stage.counts || [];
      const onclick = (event) =>
        this.set(event.shiftKey ? { base: stage.position } : { stage: stage.position });
      const classes = [
        stage.changed || !stage.position ? "" : ".unchanged",
        stage.position === this.state.base ? ".base" : "",
      ];
      const mark = { title: verdict, "aria-label": verdict };
      return h(
        `button.pass${classes.join("")}`,
        { onclick, "aria-current": stage === this.stage, title: `${stage.name}: ${stage.time}` },
        verdict && h(`span.verdict.${verdict === "bad" ? "bad" : "good"}`, mark, VERDICTS[verdict]),
        h("span.name", {}, stage.name),
        added > 0 && h("span.plus", {}, `+${added}`),
        removed > 0 && h("span.minus", {}, `−${removed}`),
        h("span.time", {}, stage.time.replace(" ", "")),
      );
    };
    const listed = stages.filter((stage) => this.isListed(stage));
    fill(this.passes, listed.map(entry));
    Object.assign(this.slider, { max: stages.length - 1, value: this.state.stage });
    const bases = [[null, "the stage before"], ...stages.map((it) => [it.position, it.name])];
    const choose = (base) => this.set({ base });
    fill(this.comparison, "compare with", menu("Compare with", bases, this.state.base, choose));
  }

  drawStory() {
    const { stage, program } = this;
    const [summary, ...more] = stage.doc.split(/\n\s*\n/);
    // Paragraphs are re-flowed, but not a pass's example of before and after.
    const paragraph = (text) => h(/^ |\S {3}/m.test(text) ? "pre" : "p", {}, withCode(text));
    const { explained } = this.state;
    const toggle = { "aria-expanded": !!explained, onclick: () => this.set({ explained: !explained }) };
    const link = more.length > 0 && h("button.link", toggle, explained ? "Less" : "More…");
    fill(this.more, more.map(paragraph)).hidden = !explained || !more.length;
    fill(
      this.about,
      h("p", {}, h("b", {}, stage.name), " ", withCode(summary), " ", link),
      stage.notes.length > 0 && h("ul", {}, stage.notes.map((it) => h("li", {}, withCode(it)))),
    ).scrollTop = 0;
    this.python.hidden = !program.python.lines.length;
    if (this.python.listing === program.python) return;
    this.python.listing = program.python;
    this.root.style.setProperty("--python-lines", program.python.lines.length);
    fill(this.python, listingView(program.python, new Set(), () => this.paint()));
  }

  drawPane() {
    const { program, state } = this;
    const tab = (key, at) => {
      const properties = { role: "tab", "aria-selected": key === state.tab, title: `Key ${at + 1}` };
      const label = key === "source" ? program.sourceName : PANES[key][0];
      return h("button", { ...properties, onclick: () => this.set({ tab: key }) }, label);
    };
    fill(this.tabs, program.tabs.map(tab));
    this.needed = new Set();
    const listed = this.pane.querySelector(".kl-sites")?.scrollTop;
    fill(this.pane, PANES[state.tab][1](this));
    this.paint();
    for (const box of this.picked.length ? this.pane.querySelectorAll(".kl-code") : []) {
      reveal(box, box.querySelector(".kl-lit"));
    }
    for (const box of this.pane.querySelectorAll(".kl-sites")) {
      box.scrollTop = listed ?? 0;
      reveal(box, box.querySelector("[aria-pressed=true]"));
    }
  }

  paint() {
    lightUp(this.root, this.picked);
    const origin = this.picked[0]?.origin;
    const quote = ({ place, text }) => [h("span.quiet", {}, `Python: ${place}`), h("code", {}, text)];
    if (origin) {
      const count = closest(this.picked, this.stage.listing).size;
      const relatives = h("span.quiet", {}, `${plural(count, "IR line")} in this stage`);
      fill(this.status, quote(origin.template ?? origin), h("span.spacer"), relatives);
    } else {
      const hint = "← → step  ·  click a line to light up its counterparts  ·  shift-click a pass to compare";
      fill(this.status, h("span.quiet", {}, hint));
    }
  }
}

function withCode(text) {
  return text.split("`").map((piece, at) => (at % 2 ? h("code", {}, piece) : piece));
}
