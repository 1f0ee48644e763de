// The list of revisions, and what the open one changed.

import { call, Latest } from "./api.js";
import { differences, objects } from "./diff.js";
import { byId, h, message, patch } from "./dom.js";
import { fleet, isAdmin, now } from "./fleet.js";
import { revisionLink } from "./route.js";
import { age, moment } from "./words.js";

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
          h("span.detail", r.summary),
        ),
      ),
    ),
  );

export const drawRecent = () => patch(byId("recent"), h("h2", "Latest revisions"), list(fleet.revisions.slice(0, 3)));

let latest;
let drawn;

export function drawRevisions(wanted, redraw) {
  latest ??= new Latest((number) => call("DiffRevision", { number }), redraw);
  const head = fleet.revisions[0].number;
  const number = wanted || head;
  patch(byId("history"), h("h2", "Revisions"), list(fleet.revisions, number));

  const answer = latest.of(number, fleet.connections);
  // A diff may have many thousands of lines, and none of it changes with time.
  const inputs = [answer, fleet.revisions, fleet.live, isAdmin()];
  if (inputs.every((input, i) => input === drawn?.[i])) return;
  drawn = inputs;
  const revision = fleet.revisions.find((r) => r.number === number);
  const to = number === head ? head - 1 : number;
  const undo =
    isAdmin() &&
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
      answer.value && objects(answer.value.objects),
      answer.value?.pools.length === 0 && h("p.muted", "No pool's target or settings changed."),
      answer.error && h("p.note", { "data-tone": "wait" }, message(answer.error)),
      !answer.value && !answer.error && h("p.muted", "Comparing…"),
    ),
    answer.value && differences(answer.value),
  );
}
