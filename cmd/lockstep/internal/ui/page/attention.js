// The list of nodes that are in trouble, the worst kind first.

import { byId, h, message, patch } from "./dom.js";
import { fleet } from "./fleet.js";
import { glyph } from "./looks.js";
import { nodeLink } from "./route.js";
import { number } from "./words.js";

// A thousand offline nodes must not hide the one that drifted, so each kind gets its share of the room.
const room = 10;

export function drawAttention() {
  const troubled = [...fleet.members.values()].flatMap((nodes) => nodes.filter((node) => node.look.trouble));
  const kinds = [...Map.groupBy(troubled, (node) => node.look)].sort(([a], [b]) => a.trouble - b.trouble);
  const share = Math.max(Math.floor(room / kinds.length), 1);
  const item = (node) =>
    h(
      "li",
      { "data-key": node.name },
      h(
        "a.row",
        { href: nodeLink(node.name) },
        h("span.line", glyph(node.look), h("strong", node.name), " ", h("span.aside", node.look.name)),
        " ",
        node.message !== node.look.id && h("span.detail", message(node.message)),
      ),
    );
  const more = (look, total) =>
    h(
      "li.more",
      { "data-key": ` ${look.id}` },
      h(
        "button.link",
        { "data-action": "only", "data-of": look.name },
        `${number(total - share)} more ${look.name.toLowerCase()}`,
      ),
    );
  patch(
    byId("attention"),
    h("h2", "Needs attention ", h("span.aside", number(troubled.length))),
    troubled.length === 0
      ? h(
          "p.empty",
          fleet.nodes.size
            ? "No node needs attention."
            : message("No node has joined. `lockstep token create` makes a token for one."),
        )
      : h(
          "ul",
          kinds.map(([look, nodes]) => [nodes.slice(0, share).map(item), nodes.length > share && more(look, nodes.length)]),
        ),
  );
}
