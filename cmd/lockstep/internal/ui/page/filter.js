// The search box and the legend, which choose the nodes that the maps show.

import { byId, h, patch } from "./dom.js";
import { fleet } from "./fleet.js";
import { glyph, lookNamed, looks } from "./looks.js";
import { count, number } from "./words.js";

let chosen = 0;

export function toggleLook(name) {
  chosen ^= lookNamed[name].bit;
}

export function clearFilter() {
  chosen = 0;
  byId("search").value = "";
}

// filter returns the test for a node, or null if all pass.
export function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  if (!chosen && words.length === 0) return null;
  return (node) => (!chosen || node.tags & chosen) && words.every((word) => node.words.includes(word));
}

// drawLegend is given how many nodes pass the filter, or null if there is none.
export function drawLegend(passing) {
  const byTags = new Map();
  for (const { tags } of fleet.nodes.values()) byTags.set(tags, (byTags.get(tags) ?? 0) + 1);
  const chip = (look) => {
    const total = [...byTags].reduce((sum, [tags, n]) => sum + (tags & look.bit ? n : 0), 0);
    const pressed = Boolean(chosen & look.bit);
    const attributes = { "data-key": look.id, "data-action": "look", "data-of": look.name, "aria-pressed": String(pressed) };
    return (
      (!look.rare || total > 0 || pressed) &&
      h(`button.chip${total ? "" : ".none"}`, attributes, glyph(look), look.name, " ", h("b", number(total)))
    );
  };
  const course = looks.filter((look) => !look.trouble).toReversed();
  patch(byId("legend"), h("div", course.map(chip)), h("div", looks.filter((look) => look.trouble).map(chip)));
  patch(
    byId("matches"),
    passing !== null && [
      `${number(passing)} of ${count(fleet.nodes.size, "node")} `,
      h("button.link", { "data-action": "clear" }, "Show all"),
    ],
  );
}
