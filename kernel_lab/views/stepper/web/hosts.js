// The places where the views live: a widget, a notebook's saved output, and an exported page.

import { h } from "./dom.js";
import { figure } from "./figure.js";
import { bytesOf } from "./player.js";
import { connect } from "./python.js";
import { Stepper } from "./stepper.js";

// How long a saved copy waits for its widget, and a widget for the user to stop changing it.
const PATIENCE_MS = 1500;
const RUN_AGAIN = "Run the cell again";

function frame(selector) {
  const root = h(selector, { tabIndex: 0 });
  // JupyterLab leaves alone the keys that are pressed under this attribute.
  const claim = (event) => root.toggleAttribute("data-lm-suppress-shortcuts", !isForNotebook(event));
  for (const type of ["focusin", "keydown", "keyup"]) root.addEventListener(type, claim);
  return root;
}

/** Ctrl+S must still save, and Shift+Enter run the cell. */
function isForNotebook({ key, ctrlKey, metaKey, shiftKey, altKey }) {
  return ctrlKey || metaKey || (key === "Enter" && (shiftKey || altKey));
}

export function mountPage(parent, record, parts) {
  const root = parent.appendChild(frame(".root.stepper"));
  const absent = "This was left out of the exported page. Open the program in a notebook for it.";
  new Stepper(root, { absent }).show(record, parts);
}

/** What `embedded` in assets.py calls. */
export async function embed(name, packed, mount) {
  const text = new Blob([bytesOf(packed)]).stream().pipeThrough(new DecompressionStream("gzip"));
  const [style, data] = await new Response(text).json();
  for (const output of document.querySelectorAll(`[data-kl-output="${name}"]`)) {
    const place = (...elements) => {
      // That class styles prose, and would restyle our code and tables.
      output.closest(".jp-RenderedHTMLCommon")?.classList.remove("jp-RenderedHTMLCommon");
      output.replaceChildren(h("style", {}, style), ...elements);
    };
    mount(place, data, output);
  }
}

export function mountFigure(place, drawing) {
  const root = frame(".root");
  root.append(figure(drawing));
  place(root);
}

export function mountTrace(place, { record, parts }) {
  const root = frame(".root.stepper");
  place(root);
  new Stepper(root, {}).show(record, parts);
}

export function mountSaved(place, { name, record, parts, preface }, output) {
  const mount = () => {
    // A cell that was scrolled away may be out of the page. An output that was updated is in no cell.
    const cell = output.closest(".jp-OutputArea") ?? (output.isConnected && document);
    if (!cell || cell.querySelector(`[data-kl-widget="${name}"]`)) return;
    const root = frame(".root.stepper");
    const needed = preface ? "the controls, Check" : "Check";
    const banner = `A saved copy. ${RUN_AGAIN} for ${needed} and the tabs that are greyed.`;
    const absent = `This was not open when the notebook was saved. ${RUN_AGAIN} to see it.`;
    new Stepper(root, { banner, absent }).show(record, parts);
    // The preface is the workbench's own HTML, in which Python has escaped the user's text.
    const above = preface && Object.assign(h(".bench"), { innerHTML: preface });
    place(h(".saved", {}, above, root));
    addEventListener(`kl-widget-${name}`, () => output.replaceChildren(), { once: true });
  };
  setTimeout(mount, PATIENCE_MS);
}

function render({ model, el }) {
  const root = el.appendChild(frame(".root.stepper"));
  root.dataset.klWidget = model.get("copy_name");
  dispatchEvent(new Event(`kl-widget-${model.get("copy_name")}`));

  const absent = `The kernel was restarted or shut down. ${RUN_AGAIN} to see this.`;
  const banner = `The kernel was restarted or shut down. ${RUN_AGAIN} for Check and the greyed tabs.`;
  const python = connect(model, absent, () => stepper.moveTo({ absent, banner }));
  const stepper = new Stepper(root, { ask: python.ask });
  let saving;
  const listeners = {
    "msg:custom": (message) => {
      if (message.goToFinding) stepper.showReport(message.goToFinding, true);
      else python.hear(message);
    },
    // A model that has been made is live, so any change is the loss of its kernel.
    comm_live_update: python.giveUp,
    "change:report": () => stepper.showReport(model.get("report")),
    "change:record": () => {
      if (!model.get("record")?.stages) return;
      stepper.show({ ...model.get("record"), report: model.get("report") });
      clearTimeout(saving);
      saving = setTimeout(() => stepper.fetchGraphs(), saving ? PATIENCE_MS : 0);
    },
  };
  const entries = Object.entries(listeners);
  for (const [event, listener] of entries) model.on(event, listener);
  listeners["change:record"]();
  return () => entries.forEach(([event, listener]) => model.off(event, listener));
}

export default { render };
