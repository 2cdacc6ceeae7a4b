// The stepper. It holds every stage's text, so a step never waits for Python. What is slow to
// make, such as a graph's layout, is a "part", which it asks its host for when first needed.

import { listingView } from "./code.js";
import { copyWholeLines } from "./copying.js";
import { fill, h, keepingFocus, notice, plural, reveal } from "./dom.js";
import { closest, lightUp } from "./links.js";
import { PANES } from "./panes.js";
import { passList } from "./passes.js";
import { unpack } from "./program.js";
import { about } from "./story.js";
import { FIRST_BLOCK, traceKey } from "./values.js";

const REGIONS = "header alerts passes tabs pane about python status".split(" ");
const TAB_KEYS = [..."1234567890-"];
const HINT = "← → step  ·  click a line to light up its counterparts  ·  shift-click a pass to compare";

export class Stepper {
  /**
   * `host.ask(key, onProgress)` promises a part. A host without Python has no `ask`. Its `absent`
   * stands for the parts that it lacks, and its `banner`, if any, says why.
   */
  constructor(root, host) {
    this.root = root;
    this.host = host;
    this.state = { tab: "diff", base: null, graph: "tensors", site: 0, block: -1, unified: false };
    for (const name of REGIONS) this[name] = h(`.${name}`);
    this.slider = h("input", { type: "range", min: 0, "aria-label": "Stage" });
    this.slider.oninput = () => this.set({ stage: this.slider.valueAsNumber });
    const arrow = (text, title, by) => h("button", { title, onclick: () => this.step(by) }, text);
    const arrows = h("span.switches", {}, arrow("◀", "Previous (←)", -1), arrow("▶", "Next (→)", 1));
    const hide = (event) => this.set({ hideUnchanged: event.target.checked });
    const filter = h("label", {}, h("input", { type: "checkbox", onchange: hide }), "hide unchanged");
    const side = h(".side", {}, h(".controls", {}, arrows, this.slider), this.passes, filter);
    this.story = h(".story", {}, this.about, this.python);
    const main = h(".main", {}, this.alerts, this.tabs, this.pane, this.story, this.status);
    fill(root, this.header, h(".body", {}, side, main));
    root.addEventListener("keydown", (event) => this.onKey(event));
    root.addEventListener("click", (event) => this.onClick(event));
    copyWholeLines(root);
  }

  /** Show a program. A recompiled one opens at the pass that was being looked at. */
  show(record, parts = {}) {
    const name = this.program && this.stage.name;
    const isRepeat = name && this.program.stages.find((it) => it.name === name) !== this.stage;
    this.program = unpack(record);
    this.parts = new Map(Object.entries(parts));
    const same = this.program.stages.filter((it) => it.name === name).at(isRepeat ? -1 : 0);
    const stage = same && !record.failure ? same.position : record.start.stage;
    const tab = name && record.tabs.includes(this.state.tab) ? this.state.tab : record.start.tab;
    const finding = record.report?.findings[0];
    this.picked = finding?.stage === stage ? this.linesOf(finding) : [];
    Object.assign(this, { report: record.report, checking: null });
    this.root.classList.toggle("kl-alone", record.tabs[0] === "values");
    this.set({ stage, tab, base: null, traced: FIRST_BLOCK });
  }

  moveTo(host) {
    this.host = host;
    this.set({});
  }

  /** A check that was made elsewhere marks the stages, and leaves the reader where they are. */
  showReport(report, isOwn = false) {
    this.report = report;
    if (isOwn && report.findings.length) return this.jumpTo(report.findings[0]);
    this.redraw(this.drawHeader, this.drawPasses);
    if (isOwn || this.checking) return;
    // That check may have brought other arrays to count and to trace.
    const stale = [...this.parts.keys()].filter((key) => /^(traffic|values)/.test(key));
    stale.forEach((key) => this.parts.delete(key));
    if (stale.some((key) => this.needed.has(key))) this.redraw(this.drawPane);
  }

  get stage() {
    return this.program.stages[this.state.stage];
  }

  /** A comparison runs forward, so the chosen base holds only for the stages after it. */
  get chosenBase() {
    return this.state.base < this.state.stage ? this.state.base : null;
  }

  get base() {
    return this.program.stages[this.chosenBase ?? this.state.stage - 1];
  }

  set(changes) {
    Object.assign(this.state, changes);
    this.redraw(this.drawHeader, this.drawPasses, this.drawStory, this.drawPane);
  }

  redraw(...drawers) {
    keepingFocus(this.root, () => drawers.forEach((draw) => draw.call(this)));
  }

  step(by) {
    const shown = this.program.stages.filter((stage) => this.isListed(stage));
    const at = Math.max(0, Math.min(shown.length - 1, shown.indexOf(this.stage) + by));
    this.set({ stage: shown[at].position });
  }

  compareWith(position) {
    const both = [position, this.state.stage];
    this.set({ base: Math.min(...both), stage: Math.max(...both) });
  }

  isListed(stage) {
    return !this.state.hideUnchanged || stage.changed || !stage.position || stage === this.stage;
  }

  /** Light up the relatives of these lines. A pane that was clicked in is not redrawn. */
  pick(lines, redraw = true) {
    this.picked = lines;
    if (redraw) this.redraw(this.drawPane);
    this.paint();
    this.revealPython();
  }

  revealPython() {
    reveal(this.python.lastChild, this.python.querySelector(".kl-lit"));
  }

  linesOf(finding) {
    const { lines } = this.program.stages[finding.stage].listing;
    return finding.lines.map((number) => lines[number - 1]).filter(Boolean);
  }

  /** A finding about certain accesses opens in the Values tab, and any other at its lines. */
  jumpTo(finding) {
    this.picked = this.linesOf(finding);
    const isTraced = finding.traced && this.has(traceKey(finding.traced));
    const tab = isTraced ? "values" : this.picked.length ? "diff" : this.state.tab;
    this.set({ stage: finding.stage, base: null, tab, traced: isTraced ? finding.traced : this.state.traced });
    this.pick(this.picked, false);
  }

  // Asking Python

  async check() {
    const { program } = this;
    const showProgress = (text) => {
      if (program !== this.program) return;
      this.checking = text;
      this.redraw(this.drawHeader);
    };
    showProgress("Checking…");
    const report = await this.host.ask("check", showProgress);
    if (program !== this.program) return;
    this.checking = null;
    const failure = report.missing && `Not checked. ${report.missing}`;
    this.showReport(failure ? { ...this.report, findings: [], failure } : report, true);
  }

  async fetchGraphs() {
    const { parts } = this;
    if (!this.program.tabs.includes("graph")) return;
    const { graphs = {} } = (await this.host.ask?.("save graphs")) ?? {};
    for (const [key, part] of Object.entries(graphs)) parts.set(key, parts.get(key) ?? part);
  }

  /** Whether a part is here or can be had. A control that leads to any other is left out. */
  has(key) {
    const part = this.parts.get(key);
    return Boolean(this.host.ask || (part && !part.canRetry));
  }

  /** A part, if it has come. If not, it is asked for, and the pane is redrawn when it comes. */
  part(key) {
    const { parts } = this;
    this.needed.add(key);
    if (!this.has(key)) return { missing: this.host.absent };
    if (!parts.has(key)) {
      parts.set(key, null);
      const isNeeded = () => parts === this.parts && this.needed.has(key);
      const showProgress = (text) =>
        isNeeded() && this.pane.querySelector(".kl-waiting")?.replaceChildren(h("code", {}, text));
      this.host.ask(key, showProgress).then((part) => {
        parts.set(key, part);
        if (isNeeded()) this.redraw(this.drawPane);
      });
    }
    return parts.get(key);
  }

  withPart(key, build, tools = null) {
    const part = this.part(key);
    if (part && !part.missing) return build(part);
    const retry = () => this.parts.delete(key) && this.redraw(this.drawPane);
    const reason = part
      ? notice(part.missing, part.canRetry && h("p", {}, h("button", { onclick: retry }, "Try again")))
      : h(".notice.waiting", {}, "Waiting for Python… It answers once no cell is running.");
    return [tools && h(".bar", {}, tools), reason];
  }

  // Events

  onKey(event) {
    const { key, altKey, ctrlKey, metaKey, target } = event;
    if (altKey || ctrlKey || metaKey || key === "Tab" || (key === "Enter" && event.shiftKey)) return;
    event.stopPropagation();
    if (target.matches("select, [type=number]")) return;
    if (this.driver?.onKey(event)) return void event.preventDefault();
    const far = this.program.stages.length;
    const by = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, Home: -far, End: far };
    const tab = this.program.tabs[TAB_KEYS.indexOf(key)];
    if (key in by) this.step(by[key]);
    else if (key === "Escape") this.pick([], false);
    else if (tab) this.set({ tab });
    else return;
    event.preventDefault();
  }

  onClick(event) {
    const element = event.target.closest(".kl-line");
    if (!element || !getSelection().isCollapsed) return;
    if (this.driver) return void this.driver.onLine(element.line);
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

  // Drawing

  drawHeader() {
    const { program, report, checking, host } = this;
    const title = "Run every stage in the simulator, and compare it with the reference";
    const check = { title, disabled: Boolean(checking), onclick: () => this.check() };
    const verdict = report?.summary && `${report.ok ? "✓" : "✗"} ${report.summary}`;
    this.root.classList.toggle("kl-offline", !host.ask);
    fill(
      this.header,
      h("b", {}, program.name),
      program.badges?.map((text) => h("span.badge", { title: text }, text)),
      h("span.quiet.where", { title: program.remark ?? "" }, program.remark),
      checking && h("code.progress", {}, checking),
      !checking && verdict && h(report.ok ? "span.good" : "span.bad", { title: report.notes.join("\n") }, verdict),
      host.ask && program.checkable && h("button", check, "Check"),
    );
    const finding = (it) => {
      const onclick = () => this.jumpTo(it);
      return h("button.alert", { onclick, title: it.traced ? "Show it in Values" : "Show its IR lines" }, it.message);
    };
    const alert = (text) => text && h(".alert", {}, text);
    fill(
      this.alerts,
      host.banner && h(".banner", {}, host.banner),
      [program.failure, report?.failure, report?.caveat].map(alert),
      report?.findings.map(finding),
    );
  }

  drawPasses() {
    const { scrollTop } = this.passes;
    fill(this.passes, passList(this)).scrollTop = scrollTop;
    // A widget is drawn before it is in the page, where it first has a size.
    requestAnimationFrame(() => reveal(this.passes, this.passes.querySelector("[aria-current=true]")));
    Object.assign(this.slider, { max: this.program.stages.length - 1, value: this.state.stage });
  }

  drawStory() {
    const { python } = this.program;
    fill(this.about, about(this)).scrollTop = 0;
    this.story.classList.toggle("kl-explained", Boolean(this.state.explained));
    this.python.hidden = !python.lines.length;
    if (this.python.listing === python) return;
    this.python.listing = python;
    this.root.style.setProperty("--python-lines", python.lines.length);
    fill(this.python, listingView(python, new Set(), () => this.paint()));
  }

  drawPane() {
    const { program, state } = this;
    const tab = (key, at) => {
      const { label, part } = PANES[key];
      const isOwn = (name) => name.startsWith(part) && this.has(name);
      const isAtHand = !part || this.host.ask || [...this.parts.keys()].some(isOwn);
      const properties = { role: "tab", "aria-selected": key === state.tab, title: `Key ${TAB_KEYS[at]}` };
      const onclick = () => this.set({ tab: key });
      return h(isAtHand ? "button" : "button.absent", { ...properties, onclick }, label(program));
    };
    fill(this.tabs, program.tabs.map(tab));
    this.needed = new Set();
    const listed = this.pane.querySelector(".kl-sites")?.scrollTop;
    this.driver = null;
    fill(this.pane, PANES[state.tab].draw(this));
    this.root.classList.toggle("kl-driven", Boolean(this.driver));
    this.driver?.settle();
    this.paint();
    if (this.driver) this.revealPython();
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
    if (origin && (!this.driver || origin.template)) {
      const count = closest(this.picked, this.stage.listing).size;
      const relatives = h("span.quiet", {}, `${plural(count, "IR line")} in this stage`);
      fill(this.status, quote(origin.template ?? origin), h("span.spacer"), relatives);
    } else {
      fill(this.status, h("span.quiet", {}, this.driver?.hint ?? HINT));
    }
  }
}
