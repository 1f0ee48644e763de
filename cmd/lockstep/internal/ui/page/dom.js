// Builds and updates elements. Every string becomes a text node or an attribute's value, and never markup.

import { visible } from "./words.js";

export const byId = (id) => document.getElementById(id);

const toNodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child !== false && child !== "" && child != null)
    .map((child) => (child instanceof Node ? child : document.createTextNode(visible(String(child)))));

// h makes an element from "tag.class.class", optional attributes, and children. A child that is false is left out.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (value !== false && value != null) element.setAttribute(name, value === true ? "" : visible(String(value)));
    }
  }
  for (const child of toNodes(children)) element.append(child);
  return element;
}

// patch makes an element's children equal to the given ones. It keeps those that stay, and with them the focus and the selection.
export const patch = (parent, ...children) => reconcile(parent, toNodes(children));

// A button that comes to mean something else must not inherit the focus, so its key is part of what it is.
const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function reconcile(parent, wanted) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const nodes = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    if (old && !old.isEqualNode(node)) update(old, node);
    return old ?? node;
  });
  for (const node of [...spare.values()].flat()) {
    if (node.contains(document.activeElement)) parent.closest("[tabindex]")?.focus({ preventScroll: true });
    node.remove();
  }
  let at = parent.firstChild;
  for (const node of nodes) {
    if (node === at) at = at.nextSibling;
    else parent.insertBefore(node, at);
  }
}

function update(old, node) {
  if (old instanceof Text) {
    old.data = node.data;
    return;
  }
  // The policy forbids setting a style as an attribute, and only the user opens or closes details.
  const ours = (name) => name !== "style" && name !== "open";
  for (const name of old.getAttributeNames().filter(ours)) if (!node.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of node.attributes)
    if (ours(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  if (old.style.cssText !== node.style.cssText) old.style.cssText = node.style.cssText;
  reconcile(old, [...node.childNodes]);
}

// message sets off the commands that the server's sentences name.
export const message = (text) => text.split(/`(lockstep [^`]+)`/).map((part, i) => (i % 2 ? h("code", part) : part));
