// The two places where the views live: a notebook, through anywidget, and an exported page.

import { h } from "./dom.js";
import { figure } from "./figure.js";
import { Stepper } from "./stepper.js";

function frame(parent) {
  const root = h(".root", { tabIndex: 0 });
  // JupyterLab leaves alone the keys that are pressed under this attribute. Ctrl+S must still save.
  const claimKeys = ({ ctrlKey, metaKey }) =>
    root.toggleAttribute("data-lm-suppress-shortcuts", !ctrlKey && !metaKey);
  for (const type of ["focusin", "keydown", "keyup"]) root.addEventListener(type, claimKeys);
  parent.append(root);
  return root;
}

export function mountPage(parent, record, parts) {
  const missing = "This was left out of the exported page. Open the program in a notebook for it.";
  const load = async (key) => parts[key] ?? { missing };
  new Stepper(frame(parent), { load, live: false }).show(record);
}

function render({ model, el }) {
  const root = frame(el);
  if (model.get("drawing")) {
    root.append(figure(model.get("drawing")));
    return undefined;
  }
  // Every view of a model hears every answer, so each question has a ticket.
  const waiting = new Map();
  const load = (key) =>
    new Promise((resolve) => {
      const ticket = Math.random();
      waiting.set(ticket, resolve);
      model.send({ ticket, key });
    });
  const stepper = new Stepper(root, { load, live: true });
  const listeners = {
    "msg:custom": ({ ticket, part }) => {
      waiting.get(ticket)?.(part);
      waiting.delete(ticket);
    },
    "change:record": () => stepper.show({ ...model.get("record"), report: model.get("report") }),
    "change:report": () => stepper.showReport(model.get("report")),
  };
  const entries = Object.entries(listeners);
  for (const [event, listener] of entries) model.on(event, listener);
  listeners["change:record"]();
  return () => entries.forEach(([event, listener]) => model.off(event, listener));
}

export default { render };
