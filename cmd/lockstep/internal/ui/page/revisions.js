// The list of revisions, what the open one changed, and which of them brought a failure.

import { call, Latest } from "./api.js";
import { differences, objects } from "./diff.js";
import { byId, h, message, patch } from "./dom.js";
import { confined, fleet, mayEdit, now } from "./fleet.js";
import { revisionLink } from "./route.js";
import { age, count, moment } from "./words.js";

const list = (revisions, open) =>
  h(
    "ul",
    revisions.map((r) =>
      h(
        "li",
        { "data-key": r.number },
        h(
          "a.row",
          { href: revisionLink(r.number), "aria-current": r.number === open && "page" },
          h(
            "span.line",
            h("strong", `#${r.number}`),
            " ",
            h("span.muted", r.author),
            " ",
            h("span.aside", `${age(r.time, now())} ago`),
          ),
          " ",
          h("span.detail", r.message || r.summary),
        ),
      ),
    ),
  );

function undoButton({ undoConfigs, goodRevision }) {
  const undo = [goodRevision, ...undoConfigs].join(" ");
  return h(
    "button",
    { "data-key": undo, "data-action": "undoConfigs", "data-of": undo, disabled: !fleet.live },
    `Undo ${undoConfigs.length === 1 ? undoConfigs[0] : `these ${undoConfigs.length} configs`}`,
  );
}

const suspect = (s) =>
  h(
    "p",
    h("a", { href: revisionLink(s.revision) }, `Revision ${s.revision}`),
    ` by ${s.author}`,
    s.message && [" (", h("q", s.message), ")"],
    s.configs.length > 0 && [" changed ", h("strong", s.configs.join(", "))],
    s.omittedConfigs > 0 && `, and ${s.omittedConfigs} more`,
    ".",
  );

// culprit says what brought a pool's or a node's failure, with links to the diffs and the way back.
export const culprit = (c) =>
  c &&
  h(
    "div.culprit",
    { "data-key": "culprit" },
    c.suspects.map(suspect),
    c.omittedSuspects > 0 && h("p", `And ${count(c.omittedSuspects, "later revision")}.`),
    c.notes.map((note) => h("p.muted", note)),
    c.undoCommand && (mayEdit() ? undoButton(c) : h("p.muted", "An editor can take that back with ", h("code", c.undoCommand))),
  );

export const drawRecent = () => patch(byId("recent"), h("h2", "Latest revisions"), list(fleet.revisions.slice(0, 3)));

let latest;
let drawn;

export function drawRevisions(wanted, redraw) {
  latest ??= new Latest((number) => call("DiffRevision", { number }), redraw);
  const { head } = fleet;
  const number = wanted || (confined() && fleet.revisions[0]?.number) || head;
  patch(byId("history"), h("h2", "Revisions"), list(fleet.revisions, number));

  const answer = latest.of(number, fleet.connections);
  // A diff may have many thousands of lines, and none of it changes with time.
  const failing = fleet.pools.filter((pool) => pool.culprit?.suspects.some((s) => s.revision === number));
  const causes = JSON.stringify(failing.map((pool) => [pool.name, pool.culprit]));
  const inputs = [answer, fleet.revisions, head, fleet.live, fleet.caller, causes];
  if (inputs.every((input, i) => input === drawn?.[i])) return;
  drawn = inputs;
  const revision = fleet.revisions.find((r) => r.number === number);
  const to = number === head ? head - 1 : number;
  const undo =
    mayEdit() &&
    !confined() &&
    fleet.revisions.some((r) => r.number === to) &&
    h(
      "button",
      { "data-key": `${head} ${to}`, "data-action": "undo", "data-of": to, disabled: !fleet.live },
      number === head ? "Undo this revision" : "Roll out this revision again",
    );
  patch(
    byId("revision"),
    h(
      "section.card",
      h(
        "header",
        h("h2", `Revision ${number}`),
        number === head && h("span.badge", { "data-tone": "busy" }, "latest"),
        revision && h("span.muted", `by ${revision.author}, ${moment(revision.time)}`),
        h("div.actions", undo),
      ),
      revision?.message && h("p.message", revision.message),
      answer.value && objects(answer.value.objects),
      answer.value?.pools.length === 0 && h("p.muted", "None of your pools got another target or other settings."),
      answer.error && h("p.note", { "data-tone": "wait" }, message(answer.error)),
      !answer.value && !answer.error && h("p.muted", "Comparing…"),
    ),
    failing.map((pool) =>
      h(
        "section.card",
        { "data-key": `failing ${pool.name}` },
        h("header", h("h3", `Nodes of pool ${pool.name} have failed`)),
        culprit(pool.culprit),
      ),
    ),
    answer.value && differences(answer.value),
  );
}
