// Shows how two revisions differ.

import { h, message } from "./dom.js";
import { costs, short } from "./words.js";

const titles = {
  absent: "absent path",
  dropin: "drop-in",
  os: "OS",
  kernelArguments: "kernel arguments",
  fips: "FIPS mode",
  firstBoot: "first-boot settings",
  downloads: "trust for downloads",
};
const tones = { added: "good", created: "good", changed: "busy", removed: "bad", deleted: "bad" };
const lineKinds = { "+": "ins", "-": "del", "@": "span.hunk", "\\": "span.hunk" };

// Past this many differences in a pool, each starts folded.
const mostOpen = 30;

const result = (word) => h("span.badge", { "data-tone": tones[word] }, word);

export const objects = (all) =>
  h(
    "ul.objects",
    all.map((o) => h("li", result(o.result), ` ${o.kind} `, h("strong", o.name))),
  );

const code = (lines) =>
  lines.length > 0 &&
  h(
    "pre.diff",
    lines.map((line) => h(lineKinds[line[0]] ?? "span", `${line}\n`)),
  );

const detailLines = (details) =>
  details.flatMap((d) =>
    [
      ["-", d.before],
      ["+", d.after],
    ]
      .filter(([, value]) => value)
      .map(([sign, value]) => `${sign}${d.name}: ${value}`),
  );

function difference(d, _, all) {
  const origin = [
    d.config && `from ${d.config}`,
    d.overrides.length > 0 && `over ${d.overrides.join(", ")}`,
    d.previousConfig && d.previousConfig !== d.config && `was from ${d.previousConfig}`,
  ];
  return h(
    "details.difference",
    { "data-key": `${d.kind} ${d.name}`, open: all.length <= mostOpen },
    h(
      "summary",
      result(d.result),
      ` ${titles[d.kind] ?? d.kind} `,
      h("strong", d.name),
      " ",
      h("span.muted", origin.filter(Boolean).join(", ")),
      " ",
      h("span.cost", { "data-cost": d.cost, title: d.rule }, d.uncertain && "at most ", costs[d.cost]),
    ),
    settings(d.details),
    code(d.diff.split("\n").slice(0, -1)),
    d.omitted && h("p.omitted", d.omitted),
  );
}

function target(pool) {
  if (pool.result === "deleted") return "deleted";
  if (pool.target === pool.previousTarget) return pool.target ? `stays at ${short(pool.target)}` : "no target";
  if (pool.previousTarget) return `${short(pool.previousTarget)} → ${short(pool.target) || "no target"}`;
  return `new, at ${short(pool.target)}${pool.comparedWith && `, compared with pool ${pool.comparedWith}`}`;
}

export const settings = (details) => code(detailLines(details));

export const differences = (diff) => [
  diff.rules.length > 0 &&
    h("section.card", h("header", h("h3", "Disruption rules")), h("div.difference", settings(diff.rules))),
  diff.pools.map((pool) =>
    h(
      "section.card",
      { "data-key": pool.name },
      h("header", h("h3", `Pool ${pool.name}`), h("span.target", target(pool))),
      pool.held && h("p.note", { "data-tone": "wait" }, "Held, as the release is incomplete: ", message(pool.held)),
      pool.settings.length > 0 && h("div.difference", settings(pool.settings)),
      pool.differences.map(difference),
    ),
  ),
];
