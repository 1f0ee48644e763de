// What a node can look like. Each look has a shape of its own, in a square of 16, and a colour in base.css.

import { h } from "./dom.js";

const square = "M3 0h10a3 3 0 0 1 3 3v10a3 3 0 0 1-3 3H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3z";
const circle = "M8 0a8 8 0 1 0 0 16A8 8 0 0 0 8 0z";

export const looks = [
  { name: "Updated", shape: "M4 1h8a3 3 0 0 1 3 3v8a3 3 0 0 1-3 3H4a3 3 0 0 1-3-3V4a3 3 0 0 1 3-3z" },
  { name: "Verified", shape: circle, moving: true },
  { name: "Rebooting", shape: "M8 0l8 15H0z", moving: true },
  { name: "Staged", shape: `${circle}M8 2.5a5.5 5.5 0 0 1 0 11z`, moving: true },
  { name: "Drained", shape: "M0 1h16L8 16z", moving: true },
  { name: "Granted", shape: `${circle}M8 3a5 5 0 1 1 0 10A5 5 0 0 1 8 3z`, moving: true },
  { name: "Waiting", shape: "M8 4a4 4 0 1 0 0 8 4 4 0 0 0 0-8z" },
  { name: "Postponed", shape: `${circle}M7 3h2v4h4v2H7z`, rare: true },
  { name: "Cloned", shape: "M0 0h11v11H0zM5 5h11v11H5z", trouble: 1, rare: true },
  { name: "Failed", shape: "M3 0l5 5 5-5 3 3-5 5 5 5-3 3-5-5-5 5-3-3 5-5-5-5z", trouble: 1 },
  { name: "Stuck", shape: "M0 0h16v2l-5 6 5 6v2H0v-2l5-6-5-6z", trouble: 2, rare: true },
  { name: "Overdue", shape: "M8 0l8 16H0zM7 6h2v5H7zM7 12.5h2v2H7z", trouble: 2, rare: true },
  { name: "Blocked", shape: `${square}M3 6h10v4H3z`, trouble: 3 },
  { name: "Unhealthy", shape: "M5 0h6v5h5v6h-5v5H5v-5H0V5h5z", trouble: 4, rare: true },
  { name: "Offline", shape: "M0 0h16v16H0zM2 2v10L12 2zM14 14V4L4 14z", trouble: 5 },
  { name: "Drifted", shape: "M8 0l8 8-8 8-8-8z", trouble: 6 },
  { name: "Held", shape: "M1 0h5v16H1zM10 0h5v16h-5z", trouble: 8 },
  { name: "No pool", shape: "M0 6h16v4H0z", trouble: 7, rare: true },
].map((look, i) => ({ ...look, bit: 1 << i, id: look.name.toLowerCase().replace(" ", "-"), path: new Path2D(look.shape) }));

export const lookNamed = Object.fromEntries(looks.map((look) => [look.name, look]));

function lookOf(node) {
  if (node.state === "Updating") {
    if (node.stuck) return "Stuck";
    if (node.overdue) return "Overdue";
    if (node.offline && node.phase !== "Rebooting") return "Offline";
    if (node.phase === "Failed" || lookNamed[node.phase]?.moving) return node.phase;
    return "Granted"; // Its slot is from an earlier attempt.
  }
  if (node.state === "NoPool") return "No pool";
  if (node.state === "Updated" || node.state === "Waiting") {
    if (node.stuck) return "Stuck";
    if (node.unhealthy) return "Unhealthy";
    if (node.drifted) return "Drifted";
  }
  return node.state;
}

// classify gives a node the look that matters most, and as tags all that are true of it: a held node may be offline too.
export function classify(node) {
  const look = lookNamed[lookOf(node)];
  let tags = look.bit | (lookNamed[node.state]?.bit ?? 0);
  for (const name of ["Offline", "Held", "Drifted", "Blocked", "Stuck", "Overdue", "Unhealthy"]) {
    if (node[lookNamed[name].id]) tags |= lookNamed[name].bit;
  }
  return { look, tags };
}

// glyph is a look's shape, beside its name.
export function glyph(look) {
  const [svg, path] = ["svg", "path"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  svg.setAttribute("viewBox", "0 0 16 16");
  path.setAttribute("d", look.shape);
  svg.append(path);
  return h("span.glyph", { "data-look": look.id, "aria-hidden": "true" }, svg);
}

// phaseGlyph is the glyph for one of the API's phases.
export function phaseGlyph(name) {
  return glyph(lookNamed[name] ?? lookNamed[{ Done: "Updated", "Rolled back": "Failed" }[name] ?? "Waiting"]);
}
