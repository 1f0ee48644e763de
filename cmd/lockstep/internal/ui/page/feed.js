// Follows the feed, opens it again when it fails, and notices when it falls silent.

import { openFeed, Refusal } from "./api.js";
import { fleet, updateNodes, updatePools } from "./fleet.js";

// The feed has a line every second. After patience the page is stale, and after giveUp it tries a new connection.
const patience = 3500;
const giveUp = 15_000;
const retryAfter = 1000;

const unreachable = "`lockstep ui` does not answer; check that it still runs, and any port forward";

async function* lines(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) return;
    const parts = value.split("\n");
    parts[0] = rest + parts[0];
    rest = parts.pop();
    yield* parts;
  }
}

// follow keeps the fleet current for ever, and calls changed after each change and once a second.
export async function follow(changed) {
  let connection;
  let heardAt = 0;
  const stale = (trouble) => {
    Object.assign(fleet, { live: false, trouble });
    changed();
  };

  async function read(signal) {
    const missing = new Set(["caller", "revisions", "pools", "nodes"]);
    for await (const text of lines(await openFeed(signal))) {
      const line = JSON.parse(text);
      heardAt = Date.now();
      if (line.lost) throw new Refusal(line.lost);
      if (line.caller) fleet.caller = line.caller;
      if (line.revisions) fleet.revisions = line.revisions.revisions.toReversed();
      if (line.head) fleet.head = line.head;
      if (line.pools) updatePools(line.pools);
      if (line.nodes) updateNodes(line.nodes, missing.has("nodes"));
      if (missing.delete(Object.keys(line)[0]) && missing.size === 0) {
        fleet.connections++;
        line.silence = 0;
      }
      if (line.silence > patience) {
        stale("the server does not answer; check that it runs, and its etcd");
      } else if (line.silence >= 0 && missing.size === 0) {
        Object.assign(fleet, { live: true, trouble: "", freshAt: heardAt - line.silence });
      }
      changed();
    }
  }

  setInterval(() => {
    const silence = Date.now() - heardAt;
    if (silence > patience && (fleet.live || !fleet.trouble) && !document.hidden) stale(unreachable);
    if (silence > giveUp) connection.abort();
    changed();
  }, 1000);

  // A browser gives all its tabs six connections to one host, so a tab that is out of sight returns its own.
  document.addEventListener("visibilitychange", () => document.hidden && connection.abort());

  for (;;) {
    connection = new AbortController();
    heardAt = Date.now();
    if (document.hidden) {
      stale(fleet.connections > 0 ? "this tab was in the background, and is catching up" : "");
      await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
      continue;
    }
    const error = await read(connection.signal).catch((error) => error);
    connection.abort();
    if (!document.hidden) {
      stale(error instanceof Refusal ? error.message : unreachable);
      await new Promise((resolve) => setTimeout(resolve, retryAfter));
    }
  }
}
