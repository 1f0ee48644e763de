// What operators and editors can do, and the words that say what will come of it.

import { call } from "./api.js";
import { confirm } from "./confirm.js";
import { objects, settings } from "./diff.js";
import { h, message } from "./dom.js";
import { fleet, poolNamed } from "./fleet.js";
import { stepWords } from "./pools.js";
import { revisionLink } from "./route.js";
import { count, number, short } from "./words.js";

const target = (pool) => h("code", { title: pool.target }, short(pool.target) || "no target");
const retargeted = (pool) =>
  poolNamed(pool.name)?.target !== pool.target && "The pool's target has changed since this opened. Cancel, and look again.";
const pace = (pool) => `at most ${number(pool.maxUnavailable)} at a time`;
const warning = (...text) => h("p.note", { "data-tone": "wait" }, text);

export function pause(name) {
  const pool = poolNamed(name);
  confirm({
    title: `Pause pool ${name}?`,
    verb: "Pause",
    body: () => [
      h("p", "No further node starts an update until someone resumes the pool. An apply does not lift the pause."),
      h("p", `Nodes that have started will finish: ${number(pool.updatingCount)} at present.`),
    ],
    lapsed: () => false,
    made: () => poolNamed(name)?.paused && !poolNamed(name).spec.paused && `Pool ${name} is paused now.`,
    run: () => call("PausePool", { name }).then(() => `Pool ${name} is paused.`),
  });
}

export function resume(name) {
  const pool = poolNamed(name);
  confirm({
    title: `Resume pool ${name}?`,
    verb: "Resume",
    body: () => [
      pool.aheadOfBackup
        ? warning(
            "No node goes yet: some run a config that a restore lost, and ",
            target(pool),
            " may be older. Apply your latest configs again.",
          )
        : h("p", "The rollout of ", target(pool), ` goes on under the pool's policy, ${pace(pool)}.`),
      h("p", `${number(pool.updatedCount)} of ${count(pool.nodeCount, "node")} have it so far.`),
      pool.spec.paused && warning("spec.paused will still pause it, until the pool is applied with paused: false."),
      pool.halted && warning("Its failures will still halt it."),
    ],
    lapsed: () => retargeted(pool),
    made: () => poolNamed(name)?.paused === false && `Pool ${name} is resumed now.`,
    run: () =>
      call("ResumePool", { name }).then((r) =>
        r.pool.paused ? `spec.paused still pauses pool ${name}.` : `Pool ${name} is resumed.`,
      ),
  });
}

export function approve(name) {
  const pool = poolNamed(name);
  const { step } = pool;
  const { steps } = pool.spec.rollout;
  const complete = pool.conditions.some((c) => c.type === "Updated" && c.status);
  const later = fleet.pools.filter((other) => other.spec.rollout?.after.includes(name)).map((other) => other.name);
  const moved = (is) => !is.awaitingApproval || is.step !== step || JSON.stringify(is.spec) !== JSON.stringify(pool.spec);
  confirm({
    title: `Approve step ${step} of pool ${name}?`,
    verb: "Approve",
    body: () => [
      h("p", `${number(pool.updatedCount)} of ${count(pool.nodeCount, "node")} run `, target(pool), "."),
      h(
        "p",
        steps[step]
          ? `The rollout goes on to step ${step + 1} (${stepWords(steps[step])})`
          : complete
            ? "That ends this pool's rollout"
            : "The rollout goes on to all the rest of the pool",
        `${complete ? "" : `, ${pace(pool)}`}. The approval is for this step of this target only.`,
      ),
      !steps[step] && later.length > 0 && warning(`These pools wait for it, and may start when it has finished: ${later.join(", ")}.`),
      pool.failedCount > 0 && h("p.note", { "data-tone": "bad" }, `${count(pool.failedCount, "node")} failed on this target.`),
      pool.paused && warning("The pool stays paused."),
    ],
    lapsed: () =>
      retargeted(pool) ||
      (moved(poolNamed(name)) && "The step has changed, or no longer waits for approval. Cancel, and look again."),
    run: () => call("ApprovePool", { name, target: pool.target, step }).then(() => `Step ${step} of pool ${name} is approved.`),
  });
}

const verbs = {
  reboot: "drain and reboot",
  drain: "drain",
  restart: "restart a service",
  reload: "reload",
  write: "only write files",
};

// work says what the nodes of some pools will do, by the server's tallies.
function work(pools) {
  const parts = Object.entries({ ...verbs, blocked: "be blocked" })
    .map(([cost, verb]) => [pools.reduce((sum, pool) => sum + (pool.tally?.[cost] ?? 0), 0), verb])
    .filter(([nodes]) => nodes > 0)
    .map(([nodes, verb]) => `${count(nodes, "node")} will ${verb}`);
  if (parts.length === 0) return "no node has anything to do";
  return `${pools.some((pool) => pool.tally?.upperBound) ? "at most, " : ""}${parts.join(", ")}`;
}

function outcome(pool) {
  if (pool.result === "deleted") return "is deleted, which is refused if it has nodes";
  return pool.tally ? work([pool]) : "changes";
}

// costs comes first in a question, above all that may need scrolling. Only the server's notes speak of steps, approvals
// and windows: a pool's policy does not tell whether they apply to this target.
const costs = (pools) => [
  pools.length > 1 && h("p", h("strong", "In all: "), work(pools), "."),
  pools.map((pool) => [
    h("p", h("strong", `Pool ${pool.name}: `), outcome(pool), "."),
    pool.notes.map((note) => warning(message(note))),
    pool.result === "changed" && settings(pool.settings),
  ]),
];

const superseded = (head) => fleet.head > head && `Revision ${fleet.head} has appeared since this opened. Cancel, and look at it.`;

export function undo(digits) {
  const to = Number(digits);
  const { head } = fleet;
  const tell = (diff) => [
    costs(diff.pools),
    h("p", `A new revision gets all the configs and pools of revision ${to}.`),
    objects(diff.objects),
    settings(diff.rules),
  ];
  confirm({
    title: `Go back from revision ${head} to ${to}?`,
    verb: `Roll out revision ${to}`,
    body: () => call("DiffRevision", { base: head, number: to }).then(tell),
    lapsed: () => superseded(head),
    async run() {
      const { change } = await call("Undo", { to, ifRevision: head });
      location.hash = revisionLink(change.revision);
      return change.changed
        ? `Revision ${change.revision} goes back to ${to}.`
        : `Nothing changed: revision ${head} is the same as ${to}.`;
    },
  });
}

// undoConfigs takes a revision's number and the names of configs, with spaces between them.
export function undoConfigs(words) {
  const [digits, ...configs] = words.split(" ");
  const what = configs.length === 1 ? configs[0] : count(configs.length, "config");
  const request = { configs, to: Number(digits), ifRevision: fleet.head };
  const tell = ({ plan }) => [
    costs(plan.pools),
    plan.warnings.map((w) => warning(message(w.message))),
    h("p", `A new revision gets ${what} as of revision ${digits}. All else stays as it is.`),
    objects(plan.objects),
  ];
  confirm({
    title: `Undo ${what}?`,
    verb: "Undo",
    body: () => call("PlanUndo", { undo: request }).then(tell),
    lapsed: () => superseded(request.ifRevision),
    async run() {
      const { change } = await call("UndoConfigs", request);
      location.hash = revisionLink(change.revision);
      return change.changed ? `Revision ${change.revision} takes back ${what}.` : "Nothing changed: that was undone already.";
    },
  });
}
