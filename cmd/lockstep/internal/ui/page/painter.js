// Draws nodes on a canvas, as large as their number allows. It draws again only the cells that change.

import { looks } from "./looks.js";
import { shortener, visible } from "./words.js";

// Up to this many nodes are tiles with names.
const mostTiles = 60;
const nameFont = "600 12.5px";

export class Painter {
  #drawn = [];
  #setting = "";
  // The tiles' grid and labels are kept for as long as the names, their pool's members and the room stay the same.
  #tiled = {};
  #labels = new Map();

  constructor(canvas) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d");
  }

  // place returns a cell's box in CSS pixels.
  place(index) {
    const { columns, width, height, gap } = this.grid;
    return { x: (index % columns) * width, y: Math.floor(index / columns) * height, width: width - gap, height: height - gap };
  }

  // at returns the index of the cell at a point, which may be past the last.
  at(x, y) {
    const { columns, width, height } = this.grid;
    return x < 0 || y < 0 || x >= columns * width ? -1 : Math.floor(y / height) * columns + Math.floor(x / width);
  }

  draw(nodes, members, room, dark) {
    const grid = nodes.length <= mostTiles ? this.#layOutTiles(nodes, members, room) : layOutCells(nodes.length, room);
    const rows = Math.ceil(nodes.length / grid.columns);
    const setting = JSON.stringify([grid, rows, dark, devicePixelRatio]);
    if (setting !== this.#setting) {
      this.#setting = setting;
      this.#reset(grid, rows);
    }
    let [first, last] = [-1, -1];
    for (let i = 0; i < Math.max(nodes.length, this.#drawn.length); i++) {
      const node = nodes[i];
      const face = node && (grid.tiles ? `${node.look.id} ${this.#labels.get(node.name)}` : node.look);
      if (face === this.#drawn[i]) continue;
      this.#drawn[i] = face;
      if (first < 0) first = i;
      last = i;
      if (grid.tiles) this.#tile(node, this.place(i));
      else this.#stamp(this.sprites.get(node?.look), this.place(i));
    }
    if (first >= 0 && !grid.tiles) {
      const [top, bottom] = [this.place(first).y, this.place(last).y + grid.height].map((y) => Math.round(y * this.scale));
      this.context.putImageData(this.image, 0, 0, 0, top, this.image.width, bottom - top);
    }
  }

  // #layOutTiles has as many columns as leave each name a label of its own.
  #layOutTiles(nodes, members, room) {
    const names = nodes.map((node) => node.name);
    const key = JSON.stringify([names, room]);
    if (key === this.#tiled.key && members === this.#tiled.members) return this.#tiled.grid;
    const samePool = members === this.#tiled.members;
    const shorten = samePool ? this.#tiled.shorten : shortener(members.map((node) => node.name));
    this.context.font = `${nameFont} ${getComputedStyle(this.canvas).fontFamily}`;
    for (let columns = Math.max(Math.floor(room / 160), 1); ; columns--) {
      const grid = { tiles: true, columns, width: Math.floor((room + 6) / columns), height: 50, gap: 6 };
      const fits = (text) => this.context.measureText(text).width <= grid.width - grid.gap - 42;
      this.#labels = new Map(names.map((name) => [name, shorten(name, fits)]));
      if (columns === 1 || new Set(this.#labels.values()).size === names.length) {
        this.#tiled = { key, members, shorten, grid };
        return grid;
      }
    }
  }

  // #stamp copies pixels, which for thousands of cells is many times quicker than a call of the canvas for each.
  #stamp(sprite, { x, y }) {
    const { pixels, size, scale } = this;
    const stride = this.image.width;
    for (let row = 0, from = 0, to = Math.round(y * scale) * stride + Math.round(x * scale); row < size; row++, to += stride) {
      for (let column = 0; column < size; column++) pixels[to + column] = sprite ? sprite[from++] : 0;
    }
  }

  #reset(grid, rows) {
    const { canvas } = this;
    const [width, height] = [grid.columns * grid.width, rows * grid.height];
    const style = getComputedStyle(canvas);
    this.grid = grid;
    this.#drawn = [];
    // A browser draws nothing on a canvas that is too tall.
    this.scale = Math.min(devicePixelRatio, 16_000 / height);
    const colours = new Map();
    this.colour = (name) => colours.get(name) ?? colours.set(name, style.getPropertyValue(`--${name}`)).get(name);
    this.font = style.fontFamily;
    Object.assign(canvas, { width: Math.ceil(width * this.scale), height: Math.ceil(height * this.scale) });
    Object.assign(canvas.style, { width: `${canvas.width / this.scale}px`, height: `${canvas.height / this.scale}px` });
    if (grid.tiles) return;
    this.image = new ImageData(canvas.width, canvas.height);
    this.pixels = new Uint32Array(this.image.data.buffer);
    this.size = Math.max(Math.floor((grid.width - grid.gap) * this.scale), 1);
    this.sprites = new Map(looks.map((look) => [look, spriteOf(look, this.size, this.colour(look.id))]));
  }

  #tile(node, { x, y, width, height }) {
    const { context, scale } = this;
    context.setTransform(scale, 0, 0, scale, 0, 0);
    context.clearRect(x, y, width, height);
    if (!node) return;
    const { name, look } = node;
    context.beginPath();
    context.roundRect(x + 1, y + 1, width - 2, height - 2, 6);
    context.fillStyle = context.strokeStyle = this.colour(look.id);
    context.globalAlpha = 0.09;
    context.fill();
    context.globalAlpha = look.moving || look.trouble ? 0.8 : 0.4;
    context.stroke();
    context.globalAlpha = 1;
    context.font = `${nameFont} ${this.font}`;
    context.fillStyle = this.colour("text");
    context.fillText(visible(this.#labels.get(name)), x + 34, y + 19);
    context.font = `12px ${this.font}`;
    context.fillStyle = this.colour("muted");
    context.fillText(look.name, x + 34, y + 34);
    context.translate(x + 12, y + height / 2 - 7);
    fillShape(context, look, 14, this.colour(look.id));
  }
}

function layOutCells(count, room) {
  const pitch = count <= 500 ? 16 : count <= 2000 ? 13 : count <= 5000 ? 10 : 8;
  return {
    tiles: false,
    columns: Math.max(Math.floor(room / pitch), 1),
    width: pitch,
    height: pitch,
    gap: Math.round(pitch / 6),
  };
}

function fillShape(context, look, size, colour) {
  context.scale(size / 16, size / 16);
  context.fillStyle = colour;
  context.fill(look.path, "evenodd");
}

function spriteOf(look, size, colour) {
  const context = new OffscreenCanvas(size, size).getContext("2d", { willReadFrequently: true });
  fillShape(context, look, size, colour);
  return new Uint32Array(context.getImageData(0, 0, size, size).data.buffer);
}
