// One node's details and timeline. They are fetched again whenever the feed has news of it.

import { call, Latest } from "./api.js";
import { byId, h, message, patch } from "./dom.js";
import { fleet, now } from "./fleet.js";
import { glyph, phaseGlyph } from "./looks.js";
import { culprit } from "./revisions.js";
import { revisionLink } from "./route.js";
import { age, clock, costs, moment, phaseName, plain, short, span } from "./words.js";

async function ask(name) {
  const [{ nodes }, { events }] = await Promise.all([call("ListNodes", { name }), call("ListEvents", { node: name })]);
  return { status: nodes[0], events };
}

let latest;

export function drawNode(name, redraw) {
  latest ??= new Latest(ask, redraw);
  const panel = byId("node");
  panel.hidden = !name;
  if (!name) return;
  const node = fleet.nodes.get(name);
  const { value, error } = node ? latest.of(name, node.version) : { error: "The fleet has no such node." };
  patch(
    panel,
    h("header", h("h2", name), h("a.close", { href: "#/", "aria-label": "Close" }, "×")),
    node &&
      h(
        "p.state",
        glyph(node.look),
        h("strong", node.look.name),
        node.phase && h("span.muted", ` last phase ${age(node.time, now())} ago`),
      ),
    node?.message &&
      h(
        "p.note",
        { "data-tone": node.look.name === "Failed" ? "bad" : node.look.trouble ? "wait" : "busy" },
        message(node.message),
      ),
    error && h("p.note", { "data-tone": "bad" }, message(error)),
    value && [culprit(value.status.culprit), details(value.status), plan(value.status.plan), timeline(value.events)],
  );
}

function details(n) {
  const rendered = (name) => name && h("span.target", { title: name }, short(name));
  const list = (items) => items.length > 0 && items.map((item) => h("span.item", item));
  const host = n.capabilities ?? {};
  const rows = {
    Pool: n.pool || "none",
    Connected: n.connected ? "yes" : "no",
    Current: rendered(n.current) || "nothing yet",
    Target: n.target === n.current && n.target ? "the same" : rendered(n.target) || "none",
    "Yet to take": n.inputsPending && "a change of its values, labels or secrets",
    Cost: costs[n.cost],
    "Slot in": n.slotPool,
    "Held by": n.heldBy,
    Reboot: n.rebootPending && "pending",
    Patch: n.patchPending && "pending",
    Upgrades: n.upgradeCount > 0 && `${n.upgradeCount} waiting, ${n.securityUpgradeCount} for security`,
    Drifted: list(n.drifted),
    "Failed before": list(n.failingChecks),
    Labels: list(Object.entries(n.labels).map(([key, value]) => (value ? `${key}=${value}` : key))),
    Facts: list(Object.entries(n.facts).map(([key, value]) => `${key}=${value}`)),
    Daemon: n.version,
    Host: [host.sandbox && "sandbox", host.bootLoader, host.osBackend]
      .filter((word, i, all) => word && all.indexOf(word) === i)
      .join(", "),
    "Not manageable": list(
      (n.findings ?? [])
        .filter(({ state }) => state === "PART_STATE_LIMITED" || state === "PART_STATE_FATAL")
        .map(({ part, detail }) => detail || part.replace("HOST_PART_", "").replace("_", " ").toLowerCase()),
    ),
    Joined: n.joinTime && moment(n.joinTime),
  };
  return h(
    "dl",
    Object.entries(rows).map(([term, value]) => Boolean(value) && [h("dt", term), h("dd", value)]),
  );
}

function plan(p) {
  return (
    p && [h("h3", "If it were not held"), h("p.plan", p.obstacle ? `It cannot take its target: ${p.obstacle}` : p.message)]
  );
}

function gap(before, after) {
  const seconds = (new Date(after.time) - new Date(before.time)) / 1000;
  return seconds >= 1 && `+${span(seconds)}  `;
}

const versionChange = ({ name, before, after }) => `${name} ${before || "none"} → ${after || "none"}`;

function timeline(events) {
  const attempts = [...Map.groupBy(events, (event) => event.attempt).values()].toReversed();
  const item = (e, i, all) =>
    h(
      "li",
      h(
        "span.line",
        phaseGlyph(phaseName(e.phase)),
        h("strong", phaseName(e.phase)),
        " ",
        e.reason !== "FAILURE_REASON_UNSPECIFIED" && h("span.muted", plain(e.reason, "FAILURE_REASON_")),
        h("span.aside", i > 0 && gap(all[i - 1], e), h("time", { datetime: e.time }, clock(e.time))),
      ),
      e.message && h("p", e.message),
      e.packages.length > 0 && h("p", e.packages.map(versionChange).join(", ")),
    );
  const attempt = (own) =>
    h(
      "div.attempt",
      { "data-key": own[0].attempt },
      h(
        "h4",
        h("span.target", { title: own[0].config }, short(own[0].config)),
        " ",
        own[0].revision > 0 && [h("a.revision", { href: revisionLink(own[0].revision) }, `#${own[0].revision}`), " "],
        h("span.aside", { title: moment(own[0].time) }, `${age(own[0].time, now())} ago`),
      ),
      h("ol.timeline", own.map(item)),
    );
  return [h("h3", "Timeline"), attempts.length > 0 ? attempts.map(attempt) : h("p.muted", "It has made no attempt.")];
}
