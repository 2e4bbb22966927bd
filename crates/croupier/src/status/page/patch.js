// Brings the page up to date in place. Replacing a node would end a selection in it.

/** @type {(node: Node) => boolean} */
function isSelected(node) {
  const selection = getSelection();
  return !selection.isCollapsed && selection.containsNode(node, true);
}

// A row is known by its key, so that it keeps its nodes when its rank changes.
/** @type {(node: Node, index: number) => string} */
const keyOf = (node, index) =>
  (node instanceof HTMLElement && "key" in node.dataset ? `=${node.dataset.key}` : `${index} ${node.nodeName}`);

/** @type {(shown: Node, wanted: Node) => void} */
function patchNode(shown, wanted) {
  if (!(shown instanceof Element && wanted instanceof Element)) {
    if (shown.nodeValue !== wanted.nodeValue && !isSelected(shown)) shown.nodeValue = wanted.nodeValue;
    return;
  }
  for (const name of shown.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (shown.getAttribute(name) === value) continue;
    // The page's policy forbids setting that attribute.
    if (name === "style") /** @type {HTMLElement} */ (shown).style.cssText = value;
    else shown.setAttribute(name, value);
  }
  patch(shown, [...wanted.childNodes]);
}

// Makes `wanted` the children of `parent`. While one is selected, it stays and none moves.
/** @type {(parent: Element, wanted: Node[]) => void} */
export function patch(parent, wanted) {
  const isHeld = isSelected(parent) && [...parent.childNodes].some(isSelected);
  const before = [...parent.childNodes];
  const shown = new Map(before.map((node, index) => [keyOf(node, index), node]));
  const children = wanted.map((node, index) => {
    const known = shown.get(keyOf(node, index));
    shown.delete(keyOf(node, index));
    if (known) patchNode(known, node);
    return known ?? node;
  });
  const current = new Set(children);
  for (const node of before.filter((node) => !current.has(node))) {
    if (!isSelected(node)) node.remove();
    else if (node instanceof Element) node.classList.add("outdated");
  }
  if (isHeld) return parent.append(...children.filter((node) => node.parentNode !== parent));
  children.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}
