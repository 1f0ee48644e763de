// What the page knows of the fleet, and whether that is still true.

import { classify } from "./looks.js";

export const fleet = {
  caller: null,
  pools: [],
  // revisions has the latest first. For a confined user it has only those that changed their pools, and so may lack head.
  revisions: [],
  head: 0,
  nodes: new Map(),
  // members has each pool's nodes in order. Those in none are under "".
  members: new Map(),
  // changes counts the updates of nodes, and connections the feeds that have come whole.
  changes: 0,
  connections: 0,
  live: false,
  // freshAt is when all this was last known to be true, and trouble why it no longer is.
  freshAt: 0,
  trouble: "",
};

// These say what to offer. The server decides what is allowed.
export const mayEdit = () => ["ROLE_EDITOR", "ROLE_ADMIN"].includes(fleet.caller?.role);
export const maySteer = () => mayEdit() || fleet.caller?.role === "ROLE_OPERATOR";
export const confined = () => fleet.caller?.pools.length > 0;

export const poolNamed = (name) => fleet.pools.find((pool) => pool.name === name);

// now stands still while the page is stale, so that no age claims more than is known.
export const now = () => (fleet.live ? Date.now() : fleet.freshAt);

const byName = new Intl.Collator("en", { numeric: true }).compare;

// reboots has the slots whose nodes are rebooting, by node.
let reboots = new Map();

// describe gives a node its look and its words. The server says when a reboot is overdue.
function describe(node) {
  const { name, pool, labels, facts = "", message, offline, phase } = node.status;
  const slot = reboots.get(name);
  const overdue = offline && phase === "Rebooting" && slot?.overdue;
  Object.assign(node, classify(overdue ? { ...node.status, overdue } : node.status));
  node.message = overdue ? `offline; ${slot.message}` : message;
  node.words = `${name} ${pool} ${labels} ${facts} ${node.message}`.toLowerCase();
}

export function updatePools(pools) {
  fleet.pools = pools.map(({ state, status }) => ({ ...status, state }));
  const before = reboots;
  const slots = fleet.pools.flatMap((pool) => pool.slots).filter((slot) => slot.phase === "PHASE_REBOOTING");
  reboots = new Map(slots.map((slot) => [slot.node, slot]));
  for (const name of [...before.keys(), ...reboots.keys()]) {
    if (fleet.nodes.has(name)) describe(fleet.nodes.get(name));
  }
}

// updateNodes changes nodes in place, and sorts again only if one comes, goes or moves.
export function updateNodes({ changed, removed = [] }, whole) {
  let moved = whole || removed.length > 0;
  if (whole) fleet.nodes.clear();
  for (const name of removed) fleet.nodes.delete(name);
  fleet.changes++;
  for (const fresh of changed) {
    const node = fleet.nodes.get(fresh.name) ?? {};
    moved ||= node.pool !== fresh.pool;
    const { name, pool, phase, time } = fresh;
    describe(Object.assign(node, { name, pool, phase, time, status: fresh, version: fleet.changes }));
    fleet.nodes.set(name, node);
  }
  if (moved) {
    const sorted = [...fleet.nodes.values()].sort((a, b) => byName(a.name, b.name));
    fleet.members = Map.groupBy(sorted, (node) => node.pool);
  }
}
