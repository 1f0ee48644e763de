// Where the user is. It is all in the address's fragment, so that reloading and going back work.

export const nodeLink = (name) => `#/nodes/${encodeURIComponent(name)}`;
export const revisionLink = (number) => `#/revisions/${number}`;

// route returns the view, and the node or the revision that is open in it.
export function route() {
  const [, kind, name = ""] = location.hash.split("/");
  if (kind === "revisions") return { view: "revisions", revision: Number(name) || 0 };
  try {
    return { view: "fleet", node: kind === "nodes" ? decodeURIComponent(name) : "" };
  } catch {
    return { view: "fleet", node: "" };
  }
}
