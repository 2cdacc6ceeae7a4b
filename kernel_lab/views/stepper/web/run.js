// The Run tab: the comparison that views/run/cases.py planned, made on the reader's own GPU.

import { download, h, switches } from "./dom.js";
import { measure } from "./measuring.js";
import { openGpu } from "./player.js";

// Below this, a GPU takes longer to start a kernel than to run it.
const SMALL_BYTES = 1 << 21;
// For each program, what has been measured. It outlives a change of tab.
const sessions = new WeakMap();

export const runPane = (ui) =>
  ui.withPart("run", (overview) => {
    if (!sessions.has(ui.program)) sessions.set(ui.program, new Session(ui, overview));
    return sessions.get(ui.program).draw();
  });

class Session {
  constructor(ui, overview) {
    Object.assign(this, { ui, ...overview, program: ui.program, size: 0, failure: "" });
    // For each size, a map from a contender's name to its row.
    this.rows = overview.sizes.map(() => new Map());
  }

  update(changes) {
    Object.assign(this, changes);
    const { ui } = this;
    if (ui.program !== this.program) this.running?.abort(new Error("Another program is shown."));
    else if (ui.state.tab === "run") ui.redraw(ui.drawPane);
  }

  async run({ groups }) {
    const [running, rows] = [new AbortController(), this.rows[this.size]];
    const { signal } = running;
    // The adapter may be in the middle of a long kernel, and Stop does not wait for that.
    const stopped = new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    const opening = openGpu();
    this.update({ running, failure: "", doing: null });
    try {
      const { device, ...adapter } = await Promise.race([stopped, opening]);
      device.lost.then(({ message }) => running.abort(new Error(`The browser lost the device. ${message}`)));
      // A results file has one device.
      if (adapter.name !== this.adapter?.name) this.rows.forEach((it) => it.clear());
      this.adapter = adapter;
      for (const group of groups) {
        for (const contender of group.contenders) {
          const say = (text) => signal.aborted || this.update({ doing: { rows, contender, text } });
          const row = await Promise.race([stopped, measure(device, contender, group, signal, say)]);
          signal.throwIfAborted();
          rows.set(contender.name, { ...contender.row, ...row, device: row.median ? adapter.name : null });
        }
      }
    } catch ({ message }) {
      this.failure = message;
    }
    stopped.catch(() => {});
    opening.then(({ device }) => device.destroy(), () => {});
    this.update({ running: null, doing: null });
  }

  draw() {
    const { ui, sizes, size, running } = this;
    const labels = sizes.map(({ label }, at) => [at, label]).filter(([at]) => ui.has(`run/${at}`));
    const choice = h("label", { title: "The bytes of all arguments and results" }, "Size");
    const tools = [choice, switches(labels, size, (at) => this.update({ size: at }))];
    const build = (part) => {
      const button = running
        ? h("button", { onclick: () => running.abort(new Error("Stopped.")) }, "Stop")
        : h("button.primary", { onclick: () => this.run(part) }, "Time on this GPU");
      const save = { onclick: () => this.save(), disabled: !this.rows.some((it) => it.size) };
      sizes[size].floorBytes = part.floorBytes;
      const contenders = part.groups.flatMap((group) => group.contenders);
      return [
        h(".bar", {}, button, tools, h("span.spacer"), h("button", save, "Save results")),
        h(".caption", {}, h("code", {}, sizes[size].arguments)),
        this.failure && h(".banner", { role: "status" }, this.failure),
        h(".results", {}, contenders.map((it) => this.result(it))),
        h(".caption", {}, this.remarks(contenders[0]).map((text) => h("p", {}, text))),
      ];
    };
    return ui.withPart(`run/${size}`, build, tools);
  }

  result(contender) {
    const { name, role, refusal, strategy } = contender;
    const [rows, { floorBytes }] = [this.rows[this.size], this.sizes[this.size]];
    const isBusy = this.doing?.rows === rows && this.doing.contender === contender;
    const { status, note, median, spread } = isBusy ? {} : rows.get(name) ?? (refusal ? { status: "refused", note: refusal } : {});
    const element = h(`.result.${role}`, {}, h("code", {}, name, role === "kernel" && strategy && ` (${strategy})`));
    Object.assign(element.dataset, { contender: name }, status && { status });
    if (!median) {
      const text = isBusy ? `${this.doing.text}…` : status ? [h("b.bad", {}, status), " ", note] : "not timed yet";
      element.append(h("span.remark", {}, text));
      return element;
    }
    const fastest = Math.min(...[...rows.values()].map((it) => it.median ?? Infinity));
    const bar = h("span.track", {}, h("i"));
    bar.firstChild.style.width = `${(100 * fastest) / median}%`;
    const ours = rows.get("kernel_lab")?.median;
    const figures = [
      `${rounded(floorBytes / median / 1e9)} GB/s`,
      `${duration(median)} ± ${Math.round((50 * spread) / median)}%`,
      ours && role !== "kernel" ? `${rounded(median / ours)} × our time` : "",
    ];
    element.append(bar, ...figures.map((text) => h("span", {}, text)), h("small.remark", {}, note));
    return element;
  }

  remarks({ strategy }) {
    const { adapter, shown } = this;
    const differs = strategy && strategy !== shown.strategy;
    const kind = adapter?.software ? ": a software adapter, not a GPU. These times say nothing of a real one." : ".";
    const isSmall = this.sizes[this.size].floorBytes < SMALL_BYTES && this.sizes.length > 1;
    return [
      adapter && this.rows[this.size].size > 0 && h("b", {}, `Timed on ${adapter.name}${kind}`),
      differs && h("b", {}, `The other tabs show ${shown.strategy}, for ${shown.target}. For a browser at this size, the compiler chooses ${strategy}.`),
      "This compiles the program to WGSL, and runs it in your browser on inputs from a seed. Before it is timed, an answer is " +
        "compared with the finite values in a sample of the right one. GB/s counts what is needed of each argument and " +
        "result once, and ± is half the interquartile range.",
      isSmall && "At this size a GPU spends its time on starting kernels. Choose a larger one to see its bandwidth.",
    ].filter(Boolean);
  }

  save() {
    const { adapter, file } = this;
    const [date, device] = [new Date().toISOString().slice(0, 10), { ...adapter, kind: "webgpu", driver: "a browser's WebGPU" }];
    const machine = { ...file.machine, date, host: navigator.userAgent, device };
    const text = JSON.stringify({ ...file, machine, rows: this.rows.flatMap((it) => [...it.values()]) }, null, 1);
    download(`${file.subject}.results.json`, "application/json", `${text}\n`);
  }
}

const rounded = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });

function duration(seconds) {
  const [unit, scale] = seconds >= 1 ? ["s", 1] : seconds >= 1e-3 ? ["ms", 1e3] : ["µs", 1e6];
  return `${rounded(seconds * scale)} ${unit}`;
}
