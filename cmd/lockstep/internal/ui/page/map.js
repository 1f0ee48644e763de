// One pool's map, for the mouse, the keyboard and screen readers. To the last it is a list, of which one item exists at a time.

import { byId, h, patch } from "./dom.js";
import { glyph } from "./looks.js";
import { Painter } from "./painter.js";
import { nodeLink } from "./route.js";
import { visible } from "./words.js";

export const dark = matchMedia("(prefers-color-scheme: dark)");

let serial = 0;

function showTip(node, { left, top, bottom }) {
  const tip = byId("tip");
  patch(tip, h("strong", node.name), h("span.state", glyph(node.look), node.look.name), node.message && h("p", node.message));
  tip.hidden = false;
  const { offsetWidth: width, offsetHeight: height } = tip;
  tip.style.left = `${Math.max(Math.min(left, innerWidth - width - 24), 8)}px`;
  tip.style.top = `${bottom + height + 16 < innerHeight ? bottom + 8 : top - height - 8}px`;
}

export class NodeMap {
  // tipOwner is the map whose node the tip describes.
  static tipOwner = null;
  nodes = [];
  #cursor = "";
  #hovered = -1;

  constructor(label, redraw) {
    const canvas = h("canvas", { "aria-hidden": "true" });
    this.painter = new Painter(canvas);
    this.option = h("div.cursor", { role: "option" });
    this.chosen = h("div.chosen", { "aria-hidden": "true" });
    this.element = h(
      "div.map",
      { role: "listbox", tabindex: 0, "aria-label": label, "aria-describedby": "map-help" },
      canvas,
      this.chosen,
      this.option,
    );
    new ResizeObserver(([{ contentRect }]) => {
      this.room = contentRect.width;
      redraw();
    }).observe(this.element);
    const on = (type, handle) => this.element.addEventListener(type, handle);
    const under = (event) => {
      const { left, top } = canvas.getBoundingClientRect();
      return this.painter.grid ? this.painter.at(event.clientX - left, event.clientY - top) : -1;
    };
    const hover = (index) => {
      this.#hovered = index;
      this.element.classList.toggle("pointing", index in this.nodes);
      this.#mark();
    };
    on("pointermove", (event) => hover(under(event)));
    on("pointerleave", () => hover(-1));
    on("click", (event) => this.#open(under(event)));
    on("keydown", (event) => this.#press(event));
    on("focus", () => this.#mark());
    on("blur", () => this.#mark());
  }

  // draw shows some of a pool's members.
  draw(nodes, members, selected) {
    Object.assign(this, { nodes, selected });
    this.element.hidden = nodes.length === 0;
    if (this.room > 0 && nodes.length > 0) this.painter.draw(nodes, members, this.room, dark.matches);
    this.#mark();
  }

  #index = (name) => (name ? this.nodes.findIndex((node) => node.name === name) : -1);

  #open(index) {
    if (!(index in this.nodes)) return;
    this.#cursor = this.nodes[index].name;
    location.hash = nodeLink(this.#cursor);
  }

  #press(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || !this.painter.grid) return;
    const { nodes } = this;
    const { columns } = this.painter.grid;
    const at = Math.max(this.#index(this.#cursor), 0);
    const moves = {
      ArrowLeft: -1,
      ArrowRight: 1,
      ArrowUp: -columns,
      ArrowDown: columns,
      PageUp: -10 * columns,
      PageDown: 10 * columns,
      Home: -Infinity,
      End: Infinity,
    };
    let to = at;
    if (event.key in moves) {
      to = Math.min(Math.max(at + moves[event.key], 0), nodes.length - 1);
    } else if (event.key.toLowerCase() === "n") {
      const troubled = nodes.flatMap((node, i) => (node.look.trouble ? [i] : []));
      to = troubled.find((i) => i > at) ?? troubled[0] ?? at;
    } else if (event.key === "Enter" || event.key === " ") {
      this.#open(at);
    } else {
      return;
    }
    event.preventDefault();
    this.#cursor = nodes[to].name;
    this.#hovered = -1;
    this.#mark();
    this.option.scrollIntoView({ block: "nearest" });
    this.#mark(); // The tip has to follow the scrolling.
  }

  #frame(element, index) {
    element.hidden = index < 0;
    if (index < 0) return;
    const { x, y, width, height } = this.painter.place(index);
    Object.assign(element.style, { left: `${x}px`, top: `${y}px`, width: `${width}px`, height: `${height}px` });
  }

  // #mark places the cursor, the frame of the open node, and the tip.
  #mark() {
    const { option, nodes } = this;
    const at = Math.max(this.#index(this.#cursor), 0);
    const node = this.painter.grid && nodes[at];
    if (node) {
      this.#frame(this.chosen, this.#index(this.selected));
      this.#frame(option, at);
      // A screen reader speaks when the id changes.
      if (option.dataset.name !== node.name) option.id = `option-${++serial}`;
      Object.assign(option, {
        ariaLabel: visible([node.name, node.look.name, node.message].filter(Boolean).join(", ")),
        ariaPosInSet: at + 1,
        ariaSetSize: nodes.length,
        ariaSelected: node.name === this.selected,
      });
      option.dataset.name = node.name;
      this.element.setAttribute("aria-activedescendant", option.id);
    }
    const told = this.#hovered in nodes ? this.#hovered : this.element.matches(":focus-visible") ? at : -1;
    if (node && told >= 0 && !this.element.closest("[hidden]")) {
      const { x, y, height } = this.painter.place(told);
      const { left, top } = this.element.getBoundingClientRect();
      NodeMap.tipOwner = this;
      showTip(nodes[told], { left: left + x, top: top + y, bottom: top + y + height });
    } else if (NodeMap.tipOwner === this) {
      byId("tip").hidden = true;
    }
  }
}
