// The Values tab: one block's run, a statement at a time.

import { strip } from "./cells.js";
import { wholeListing } from "./code.js";
import { h, menu, notice, plural, reveal } from "./dom.js";
import { abbreviated, ancestry, describeEvent, heldAfter, isRegister, nameOfElement, unpackTrace } from "./trace.js";
import { sourcesIn, treeOf } from "./tree.js";

// With more scalars and local arrays than this, only those of the step are shown unasked.
const FEW_REGISTERS = 8;
const SPACES = ["shared", "fragment", "global"];
const TITLES = { race: "Race", mismatch: "Mismatch", out_of_bounds: "Out of bounds" };
// For each trace, where the reader is in it.
const debuggers = new WeakMap();

export const FIRST_BLOCK = { launch: -1, block: 0, finding: null };
export const traceKey = ({ stage, launch, block, finding }) => ["values", stage, launch, block, ...(finding ? [finding] : [])].join("/");

export function valuesPane(ui) {
  const stage = ui.stage.maker;
  if (stage.tensors) return notice("Graph IR has no threads yet. Step on to lower_to_loops or beyond.");
  // A finding is that of one stage. At another, the same block is shown if it can be had.
  const sameBlock = { ...ui.state.traced, stage: stage.position, finding: null };
  const otherwise = ui.has(traceKey(sameBlock)) ? sameBlock : { ...sameBlock, ...FIRST_BLOCK };
  const traced = ui.state.traced.stage === ui.stage.position ? ui.state.traced : otherwise;
  const trace = (changes) => ui.set({ traced: { ...traced, ...changes } });
  const back = (traced.launch !== -1 || traced.block !== 0) && h("button", { onclick: () => trace(FIRST_BLOCK) }, "First block");
  const build = (part) => {
    if (!debuggers.has(part)) debuggers.set(part, new Debugger(ui, stage.listing, part, trace));
    ui.driver = debuggers.get(part);
    return ui.driver.draw();
  };
  return ui.withPart(traceKey(traced), build, back);
}

class Debugger {
  hint = "← → step  ·  shift: to a barrier  ·  click a value to see where it came from, or a line to run to it";

  /** `traceOther` asks for another block or launch. */
  constructor(ui, listing, part, traceOther) {
    Object.assign(this, { ui, listing, traceOther, trace: unpackTrace(part) });
    this.last = this.trace.steps.length - 1;
    this.parties = (part.finding?.parties ?? []).filter(({ step }) => step !== null && step <= this.last);
    this.at = this.parties.at(-1)?.step ?? (part.fault ? this.last : 0);
    this.watched = new Set();
    this.windows = new Map();
    this.choice = null;
  }

  get step() {
    return this.trace.steps[this.at];
  }

  update(changes = {}) {
    Object.assign(this, changes);
    this.ui.redraw(this.ui.drawPane);
  }

  goTo(at) {
    this.update({ at: Math.max(0, Math.min(this.last, at)) });
  }

  /** The next barrier in a direction, or else that end of the trace. */
  barrier(by) {
    const isAhead = (step, at) => step.isBarrier && Math.sign(at - this.at) === by;
    const found = this.trace.steps[by > 0 ? "findIndex" : "findLastIndex"](isAhead);
    return found < 0 ? by * this.last : found;
  }

  /** Says whether the key was one of its own. */
  onKey({ key, shiftKey }) {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (by) this.goTo(shiftKey ? this.barrier(by) : this.at + by);
    else if (key === "Home" || key === "End") this.goTo(key === "End" ? this.last : 0);
    else if (key === "Escape") this.update({ choice: null });
    else return false;
    return true;
  }

  /** Run on to the next step at a line of IR or of Python. */
  onLine(line) {
    const isThere = (step) => {
      const own = this.lineOf(step);
      return line.listing === this.listing ? own === line : line.origin && own.origin?.user === line.origin.user;
    };
    const { steps } = this.trace;
    const later = steps.findIndex((step, at) => at > this.at && isThere(step));
    const found = later < 0 ? steps.findIndex(isThere) : later;
    if (found >= 0) this.goTo(found);
  }

  lineOf({ line }) {
    return this.listing.lines[line - 1];
  }

  /** Show where an event's value came from. A result that is still to come is run up to. */
  choose(event) {
    if (event === this.choice?.event) return this.update({ choice: null });
    const graph = ancestry(event);
    const tree = treeOf(graph, ({ step }) => this.goTo(step));
    const at = event.isLoad ? this.at : Math.max(this.at, event.step);
    return this.update({ choice: { event, graph, tree }, at });
  }

  // Drawing

  draw() {
    const { ui, trace } = this;
    const isAtFinding = this.parties.some(({ step }) => step === this.at);
    ui.picked = [this.step, ...(isAtFinding ? this.parties : [])].map((it) => this.lineOf(it));
    const code = this.boxes?.[0] ?? wholeListing(this.listing);
    const strips = h(".strips", {}, this.strips(isAtFinding ? this.parties : []), this.footer());
    this.tops = this.boxes?.map((box) => box.scrollTop) ?? [0, 0];
    this.boxes = [code, strips];
    const isAtFault = trace.fault && !trace.finding && this.at === trace.stepCount - 1;
    return [
      this.controls(),
      trace.finding && this.findingBar(),
      isAtFault && h(".alerts", {}, h(".alert", {}, trace.fault)),
      h(".columns.debugger", {}, code, strips),
      this.choice && this.why(),
    ];
  }

  /** Once it is in the page: each box stays where it was, unless the step is out of sight. */
  settle() {
    const [, strips] = this.boxes;
    this.boxes.forEach((box, at) => (box.scrollTop = this.tops[at]));
    const cell = [...strips.querySelectorAll(".kl-racing")].at(-1) ?? strips.querySelector(".kl-strip .kl-write");
    const tree = this.choice?.tree?.element;
    const chosen = tree?.querySelector(".kl-chosen")?.getBoundingClientRect();
    if (chosen) {
      const { right, bottom } = tree.getBoundingClientRect();
      tree.scrollBy(chosen.right + 16 - right, chosen.bottom + 16 - bottom);
    }
    if (this.drawnAt !== this.at) reveal(strips, cell?.closest(".kl-strip"));
    this.drawnAt = this.at;
  }

  controls() {
    const { at, last, trace, step } = this;
    const hasBarriers = trace.steps.some((it) => it.isBarrier);
    const button = (text, label, keys, to) =>
      h("button", { "aria-label": label, title: `${label} (${keys})`, onclick: () => this.goTo(to) }, text);
    const slider = h("input.steps", { type: "range", max: last, value: at, "aria-label": "Step" });
    slider.onchange = () => this.goTo(slider.valueAsNumber);
    const passed = hasBarriers ? `, ${plural(step.barriers, "barrier")} passed` : "";
    return h(
      ".bar.transport",
      {},
      h(
        "span.switches",
        {},
        button("|◀", "First step", "Home", 0),
        hasBarriers && button("◀◀", "Previous barrier", "Shift+←", this.barrier(-1)),
        button("◀", "Previous statement", "←", at - 1),
        button("▶", "Next statement", "→", at + 1),
        hasBarriers && button("▶▶", "Next barrier", "Shift+→", this.barrier(1)),
        button("▶|", "Last step", "End", last),
      ),
      slider,
      h("span.position", {}, `Step ${at} of ${last}${passed}`),
      this.blockControls(),
    );
  }

  blockControls() {
    const { block, launch, launches } = this.trace;
    if (!this.ui.host.ask) return h("span.quiet", {}, `block ${block}`);
    const names = launches.map((_, number) => [number, `launch ${number}`]);
    const field = h("input", { type: "number", min: 0, max: launches[launch] - 1, value: block });
    field.onchange = () => field.value && field.reportValidity() && this.traceOther({ block: field.valueAsNumber, finding: null });
    return [
      names.length > 1 && menu("Launch", names, launch, (it) => this.traceOther({ ...FIRST_BLOCK, launch: it })),
      launches[launch] > 1 && h("label", {}, "block", field),
    ];
  }

  findingBar() {
    const { finding, places, block: own } = this.trace;
    const party = ({ step, block, thread, writes, buffer, element }) => {
      const place = places.find(({ name }) => name === buffer);
      const who = `${this.trace.steps[step]?.noun ?? "thread"} ${thread}`;
      const access = `${writes ? "writes" : "reads"} ${place ? nameOfElement(place, element) : buffer}`;
      const text = element < 0 ? `${who} goes outside ${buffer || "a slice"}` : `${who} ${access}`;
      if (block !== own) return h("button", { onclick: () => this.traceOther({ block }) }, `${text} in block ${block}`);
      if (step === null) return h("span.quiet", {}, `${text}, but not with these data`);
      const properties = { "aria-pressed": step === this.at, disabled: step > this.last };
      return h("button", { ...properties, onclick: () => this.goTo(step) }, `${text} in step ${step}`);
    };
    return h(".bar.race", {}, h("b.bad", {}, TITLES[finding.kind]), finding.parties.map(party), h("span.advice", {}, finding.advice));
  }

  strips(parties) {
    const { step, trace, watched } = this;
    const marks = new Map(trace.places.map((place) => [place, new Map()]));
    const mark = (kind, place, element) => {
      const own = marks.get(place);
      own?.set(element, (own.get(element) ?? new Set()).add(kind));
    };
    for (const [kind, touches] of Object.entries({ read: step.reads, write: step.writes })) {
      for (const { place, elements } of touches) elements.forEach((element) => mark(kind, place, element));
    }
    const registers = trace.places.filter(isRegister);
    const isShown = (place) => registers.length <= FEW_REGISTERS || watched.has(place) || marks.get(place).size;
    const memory = SPACES.flatMap((space) => trace.places.filter((place) => place.space === space));
    const shown = [...memory, ...registers.filter(isShown)];

    for (const event of this.choice?.graph.keys() ?? []) {
      const kind = event === this.choice.event ? "chosen" : event.isLoad ? "source" : "way";
      mark(kind, event.place, event.element);
    }
    for (const { buffer, element } of parties) mark("racing", memory.find(({ name }) => name === buffer), element);
    return [this.lanes(parties), shown.map((place) => this.place(place, marks.get(place)))];
  }

  lanes(parties) {
    const { noun, lanes } = this.step;
    const active = new Set(this.step.active);
    const races = (lane) => parties.some(({ thread }) => thread === lane);
    return strip({
      name: `${noun}s`,
      remark: `${active.size} of ${lanes} active`,
      count: lanes,
      kindsOf: (lane) => [active.has(lane) && "active", races(lane) && "racing"].filter(Boolean),
      cellAt: (lane) => ({ text: String(lane), title: `${noun} ${lane}${active.has(lane) ? "" : ", idle"}` }),
      labelOf: String,
      ...this.window("lanes"),
    });
  }

  place(place, marks) {
    const { space, shape, events } = place;
    // Of an array in global memory, only the elements that the block touches are known.
    place.touched ??= space === "global" && [...events.keys()].sort((a, b) => a - b);
    const elementAt = (at) => (place.touched ? place.touched[at] : at);
    const size = shape.reduce((a, b) => a * b, 1);
    const ownerOf = (element) => Math.floor((element * shape[0]) / size);
    const labelOf = (at) => {
      const index = nameOfElement({ ...place, name: "" }, elementAt(at));
      if (!isRegister(place)) return index;
      return index ? `thread ${ownerOf(at)}’s ${index}` : String(ownerOf(at));
    };
    const kindsOf = (at) => {
      const held = heldAfter(this.at, place, elementAt(at)) ? ["held"] : [];
      return [...held, ...(marks.get(elementAt(at)) ?? [])];
    };
    const cellAt = (at) => {
      const held = heldAfter(this.at, place, elementAt(at));
      const event = held ?? events.get(elementAt(at))?.findLast((it) => !it.isLoss);
      const isLost = events.get(elementAt(at))?.some((it) => it.isLoss && it.step <= this.at);
      const why = isLost ? "overwritten by a buffer that shares its memory" : "not written yet";
      const title = held ? describeEvent(held) : `${nameOfElement(place, elementAt(at))}: ${why}`;
      return { text: held ? abbreviated(held.value) : "", title, onclick: event && (() => this.choose(event)) };
    };
    const window = this.window(space === "scalar" ? "lanes" : place);
    const count = place.touched ? place.touched.length : size;
    const indexOf = space !== "scalar" && ((at) => nameOfElement({ ...place, name: "" }, elementAt(at)).slice(1, -1).replaceAll(" ", ""));
    return strip({ name: place.name, remark: space, count, kindsOf, cellAt, labelOf, indexOf, ...window });
  }

  window(key) {
    return { start: this.windows.get(key), moveTo: (at) => this.windows.set(key, at) && this.update() };
  }

  footer() {
    const { trace, watched, last } = this;
    const registers = trace.places.filter(isRegister);
    const names = [[null, "Watch a variable…"], ...registers.map((it) => [it, `${watched.has(it) ? "✓ " : ""}${it.name}`])];
    const toggle = (place) => (watched.delete(place) || watched.add(place)) && this.update();
    const key = (kind, text) => h("span.key", {}, h(`span.cell.held.${kind}`), text);
    const cut = `These are the first ${last + 1} of ${plural(trace.stepCount, "step")}. prog.trace has them all.`;
    return [
      h(
        ".bar",
        {},
        registers.length > FEW_REGISTERS && menu("Watch", names, null, toggle),
        key("read", "read"),
        key("write", "written"),
        this.choice && [key("source", "source"), key("way", "on the way")],
      ),
      h(".caption", {}, trace.caption, " ", last + 1 < trace.stepCount && cut),
    ];
  }

  why() {
    const { event, graph, tree } = this.choice;
    const sources = sourcesIn(graph);
    const arrays = [...new Set(sources.map(({ place }) => place.name))].join(", ");
    const from = sources.length ? `${plural(sources.length, "element")} of ${arrays}` : "nothing that this block loaded";
    const heading = h(
      ".heading",
      {},
      h("span.title", {}, h("code", {}, describeEvent(event)), !event.isLoad && `, from ${from}`),
      h("span.spacer"),
      tree?.hasCrossings && h("span.across", {}, "╲ between threads"),
      h("button", { onclick: () => this.update({ choice: null }), title: "Escape" }, "Close"),
    );
    return h(".why", {}, heading, !event.isLoad && tree?.element);
  }
}
