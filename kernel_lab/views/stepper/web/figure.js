// A drawing on the screen: pan, zoom, save, and the details of whatever is clicked.

import { download, fill, h } from "./dom.js";

const MIN_LEGIBLE = 0.85;
// For each drawing: its zoom, its scroll and its picked node, which outlive a redraw.
const viewpoints = new WeakMap();

/** `drawing` is `{svg, name, caption, details}`. `onPick` hears of the details that are opened. */
export function figure(drawing, { tools = [], onPick = () => {}, actions = () => [] } = {}) {
  const svg = parse(drawing.svg);
  const { width, height } = svg.viewBox.baseVal;
  const canvas = h(".canvas", {}, svg);
  const details = h(".details", { hidden: true });
  const view = viewpoints.get(drawing) ?? { left: 0, top: 0 };
  viewpoints.set(drawing, view);
  const resize = (size) => (svg.style.cssText = view.size = size);

  // Until the user zooms, the style sheet fits the drawing to whatever width there is.
  const fit = (smallest) => resize(`width: clamp(${width * smallest}px, 100%, ${width}px); height: auto`);
  const zoom = (factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) => {
    const old = svg.getBoundingClientRect().width / width;
    const scale = Math.min(4, Math.max(0.05, old * factor));
    const [left, top] = [canvas.scrollLeft + x, canvas.scrollTop + y];
    canvas.style.height = `${canvas.offsetHeight}px`;
    resize(`width: ${width * scale}px; height: ${height * scale}px`);
    canvas.scrollTo((left * scale) / old - x, (top * scale) / old - y);
  };
  if (view.size) resize(view.size);
  else fit(MIN_LEGIBLE);
  queueMicrotask(() => canvas.scrollTo(view.left, view.top));
  canvas.onscroll = () => Object.assign(view, { left: canvas.scrollLeft, top: canvas.scrollTop });

  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    const box = canvas.getBoundingClientRect();
    zoom(Math.exp(-event.deltaY / 400), event.clientX - box.left, event.clientY - box.top);
  });
  let dragged = 0;
  canvas.onpointerdown = () => (dragged = 0);
  canvas.onpointermove = (event) => {
    if (event.buttons !== 1 || event.pointerType !== "mouse") return;
    dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
    canvas.scrollBy(-event.movementX, -event.movementY);
  };
  const open = (key) => {
    const detail = drawing.details[(view.node = key)];
    svg.querySelector(".kl-picked")?.classList.remove("kl-picked");
    details.hidden = !detail;
    if (!detail) return null;
    svg.querySelector(`[data-node="${key}"]`).classList.add("kl-picked");
    const rows = detail.rows.map(([label, text]) => [h("dt", {}, label), h("dd", {}, text)]);
    fill(details, h("b", {}, detail.title), actions(detail), h("dl", {}, rows));
    return detail;
  };
  open(view.node);
  canvas.onclick = (event) => {
    const detail = dragged <= 4 && open(event.target.closest("[data-node]")?.dataset.node);
    if (detail) onPick(detail);
  };

  for (const node of svg.querySelectorAll("[data-node]")) {
    const detail = drawing.details[node.dataset.node];
    if (!detail) continue;
    Object.assign(node, { tabIndex: 0, role: "button", ariaLabel: detail.title });
    node.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      onPick(open(node.dataset.node));
    };
  }

  const button = (text, title, onclick) => h("button", { title, onclick }, text);
  const bar = h(
    ".bar",
    {},
    tools,
    h("span.spacer"),
    h(
      "span.switches",
      {},
      button("−", "Zoom out (or Ctrl and the wheel)", () => zoom(0.8)),
      button("+", "Zoom in (or Ctrl and the wheel)", () => zoom(1.25)),
      button("Fit", "Fit to the width", () => fit(0)),
    ),
    button("Save SVG", "Save this drawing", () => download(`${drawing.name}.svg`, "image/svg+xml", drawing.svg)),
  );
  const legend = drawing.legend.map(([label, colour]) => {
    const swatch = h(colour ? "i" : "i.changed");
    swatch.style.setProperty("--colour", colour);
    return [h("span.key", {}, swatch, label), " "];
  });
  const caption = h(".caption", {}, drawing.caption, " ", legend);
  return h(".figure", {}, bar, caption, h(".easel", {}, canvas, details));
}

function parse(text) {
  const parsed = new DOMParser().parseFromString(text, "image/svg+xml");
  return document.importNode(parsed.documentElement, true);
}
