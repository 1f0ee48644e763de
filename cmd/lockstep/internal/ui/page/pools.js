// A card for each pool: its progress, what it waits for, its steps, slots and conditions, and its map.

import { byId, h, message, patch } from "./dom.js";
import { fleet, maySteer, now } from "./fleet.js";
import { looks, phaseGlyph } from "./looks.js";
import { NodeMap } from "./map.js";
import { culprit } from "./revisions.js";
import { nodeLink } from "./route.js";
import { age, amount, count, number, phaseName, short, span } from "./words.js";

const mostSlots = 20;
const tones = { Updated: "good", Updating: "busy", Paused: "wait", Held: "wait", Degraded: "bad", Halted: "bad" };

const cards = new Map();

function newCard(name, redraw) {
  const card = { head: h("div"), map: new NodeMap(name ? `Nodes of pool ${name}` : "Nodes in no pool", redraw) };
  const attributes = { tabindex: -1, "data-pool": name, "aria-label": name ? `Pool ${name}` : "In no pool" };
  return { ...card, element: h("section.card.pool", attributes, card.head, card.map.element) };
}

// drawPools returns how many nodes pass the test. The pools that have such nodes come first, and those with no
// nodes at all come last.
export function drawPools(passes, selected, redraw) {
  const pools = fleet.pools.toSorted((a, b) => (b.nodeCount > 0) - (a.nodeCount > 0));
  if (fleet.members.has("")) pools.push({ name: "" });
  const matches = new Map([...fleet.members].map(([name, nodes]) => [name, passes ? nodes.filter(passes) : nodes]));
  const matched = (pool) => matches.get(pool.name)?.length > 0;
  if (passes) pools.sort((a, b) => matched(b) - matched(a));
  byId("pools").classList.toggle("filtered", Boolean(passes));
  for (const [name, card] of cards) {
    if (!pools.some((pool) => pool.name === name)) {
      card.map.draw([], []);
      card.element.remove();
      cards.delete(name);
    }
  }
  let passing = 0;
  pools.forEach((pool, i) => {
    const card = cards.get(pool.name) ?? cards.set(pool.name, newCard(pool.name, redraw)).get(pool.name);
    const there = byId("pools").children[i];
    if (there !== card.element) byId("pools").insertBefore(card.element, there ?? null);
    const members = fleet.members.get(pool.name) ?? [];
    const shown = matches.get(pool.name) ?? [];
    passing += shown.length;
    patch(
      card.head,
      pool.name
        ? head(pool, members)
        : h("header", h("h2", "In no pool"), h("span.muted", "These nodes are left as they are.")),
      members.length > 0 && shown.length === 0 && h("p.muted.unmatched", "None of its nodes matches."),
    );
    card.map.draw(shown, members, selected);
  });
  return passing;
}

function head(pool, members) {
  const top = h(
    "header",
    h("h2", pool.name),
    h("span.badge", { "data-tone": tones[pool.state] }, pool.state),
    pool.reboot && h("span.badge", { "data-tone": "busy" }, "Rolling reboot"),
    pool.patch && h("span.badge", { "data-tone": "busy" }, pool.patch.undo ? "Undoing the patch" : "Patching"),
    h("span.target", { title: pool.target }, short(pool.target) || "no target"),
    pool.nodeCount === 0 && h("span.muted", "no nodes"),
    h("div.actions", maySteer() && buttons(pool)),
  );
  const note =
    pool.state !== "Updated" &&
    pool.message &&
    h(
      pool.slots.length > 3 ? "p.note.restless" : "p.note",
      { "data-tone": tones[pool.state], "data-key": "note" },
      message(pool.message),
    );
  return [
    top,
    pool.nodeCount > 0 && [progress(pool, members), steps(pool)],
    note,
    culprit(pool.culprit),
    pool.nodeCount > 0 && h("div.facts", { "data-key": "facts" }, facts(pool)),
  ];
}

function buttons(pool) {
  const button = (selector, action, label) =>
    h(
      selector,
      {
        "data-key": action,
        "data-action": action,
        "data-of": pool.name,
        "aria-label": `${label}, pool ${pool.name}`,
        disabled: !fleet.live,
      },
      label,
    );
  // While the spec pauses a pool, the status does not say whether the operator does too.
  return [
    pool.awaitingApproval && button("button.primary", "approve", `Approve step ${pool.step}`),
    pool.paused && button("button", "resume", "Resume"),
    (!pool.paused || pool.spec.paused) && button("button", "pause", "Pause"),
  ];
}

function progress(pool, members) {
  const sizes = new Map();
  for (const { look } of members) sizes.set(look, (sizes.get(look) ?? 0) + 1);
  const order = [...looks.filter((look) => look.name !== "Waiting"), ...looks.filter((look) => look.name === "Waiting")];
  const parts = order
    .filter((look) => sizes.has(look))
    .map((look) => {
      const part = h("span", { "data-key": look.id, "data-look": look.id, title: `${look.name}: ${number(sizes.get(look))}` });
      part.style.flexGrow = sizes.get(look);
      return part;
    });
  const others = ["updating", "failed", "blocked", "held", "offline", "drifted"].filter((word) => pool[`${word}Count`] > 0);
  const values = { "aria-valuemin": 0, "aria-valuenow": pool.updatedCount, "aria-valuemax": pool.nodeCount };
  return [
    h(
      "p.counts",
      h("span.done", h("strong", number(pool.updatedCount)), ` of ${number(pool.nodeCount)} updated`),
      others.map((word) => [" ", h("span", { "data-count": word }, h("b", number(pool[`${word}Count`])), ` ${word}`)]),
      " ",
      h("span.percent", `${Math.floor((100 * pool.updatedCount) / pool.nodeCount)}%`),
    ),
    h("div.bar", { role: "progressbar", "aria-label": `Updated nodes of pool ${pool.name}`, ...values }, parts),
  ];
}

// stepWords says how far a step goes, and what it then waits for.
export function stepWords(step) {
  if (!step) return "the rest";
  const soak = parseFloat(step.soak ?? "0");
  const size = step.nodes?.percent ? amount(step.nodes) : count(step.nodes?.value ?? 1, "node");
  return [size, soak > 0 && `soak ${span(soak)}`, step.approve && "approval"].filter(Boolean).join(", ");
}

function steps(pool) {
  const all = pool.spec.rollout?.steps ?? [];
  if (all.length === 0) return false;
  const complete = pool.conditions.some((c) => c.type === "Updated" && c.status);
  const at = pool.step ? pool.step - 1 : all.length + Number(complete);
  const item = (step, i) =>
    h(
      i < at ? "li.passed" : "li",
      { "aria-current": i === at && "step" },
      h(
        "span.mark",
        { role: "img", "aria-label": i < at ? "Passed" : step ? `Step ${i + 1}` : "Last" },
        i < at ? "✓" : step ? i + 1 : "→",
      ),
      stepWords(step),
    );
  return h("ol.steps", { "aria-label": "Steps" }, [...all, null].map(item));
}

function facts(pool) {
  const { slots, conditions } = pool;
  const slot = (s) =>
    h(
      "tr",
      { "data-key": s.node },
      h("th", { scope: "row" }, h("a", { href: nodeLink(s.node) }, s.node)),
      h("td", h("span.state", phaseGlyph(phaseName(s.phase)), `${phaseName(s.phase)} for ${age(s.phaseTime, now())}`)),
      h("td.muted", `slot for ${age(s.grantTime, now())}`),
      h("td.wide", message(s.message)),
    );
  const condition = (c) =>
    h(
      "tr",
      h("th", { scope: "row" }, c.type),
      h("td", c.status ? "yes" : "no"),
      h("td.muted", c.reason),
      h("td.wide", message(c.message)),
    );
  const holding = conditions.filter((c) => c.status).map((c) => `${c.type} (${c.reason})`);
  return [
    h(
      "details",
      { "data-key": "slots" },
      h(
        "summary",
        h("b", "Slots"),
        ` ${number(slots.length)} of ${number(pool.maxUnavailable)} taken`,
        slots.length > 0 && `, the oldest by ${slots[0].node} for ${age(slots[0].grantTime, now())}`,
      ),
      slots.length > 0
        ? h("table", h("tbody", slots.slice(0, mostSlots).map(slot)))
        : h("p.muted", "No node is being updated."),
      slots.length > mostSlots && h("p.muted", `and ${number(slots.length - mostSlots)} younger ones`),
    ),
    h(
      "details",
      { "data-key": "conditions" },
      h("summary", h("b", "Conditions"), ` ${holding.join(", ")}`),
      h("table", h("tbody", conditions.map(condition))),
    ),
  ];
}
