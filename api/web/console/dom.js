// Views describe the page with h(), and render() makes the page match the description. It changes only what differs,
// so typing, focus, selection, open <details> and scroll positions outlast every update. A string is always text.

/**
 * What render() acts on itself, beside an element's own properties.
 * @typedef {object} Extras
 * @property {string} [key] Tells the items of a list apart. Without one, a child is known by its position.
 * @property {string} [style]
 * @property {boolean} [keepHeight] From the update in which it turns true, the element does not shrink.
 * @property {(element: HTMLElement) => void} [onmount] Is called once the element is in the page.
 */

/** @typedef {{tag: string, properties: Record<string, any>, children: Child[], isSVG?: boolean}} Description */

/**
 * A real Node is put in place and otherwise left to its owner. False, undefined and "" show nothing.
 * @typedef {Description | Node | string | false | undefined | Children} Child
 * @typedef {Array<Child>} Children
 */

/**
 * Describes an element. `value` and `checked` are enforced at every update, so take them from draft().
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | (Partial<Omit<HTMLElementTagNameMap[Tag], "style">> & Extras)} [properties] A string is the class.
 * @param {Child[]} children
 * @returns {Description}
 */
export function h(tag, properties = "", ...children) {
  if (typeof properties !== "string") return { tag, properties, children };
  return { tag, properties: properties ? { className: properties } : {}, children };
}

/**
 * Describes an SVG element, which takes attributes, and handlers such as onclick.
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Record<string, unknown> & Extras} attributes
 * @param {Child[]} children
 * @returns {Description}
 */
export function svg(tag, attributes, ...children) {
  return { tag, properties: attributes, children, isSVG: true };
}

/** @typedef {Description | Node | string} Shown */
/** @typedef {{shown: Shown, node: Node, slots?: Slots}} Slot */
/** @typedef {Map<string, Slot>} Slots */

/** @type {WeakMap<Element, Slots>} */
const roots = new WeakMap();

/** @type {(() => void)[]} */
const mounted = [];

/**
 * Makes an element's children match. A description that is the very object given last time is skipped, so a view
 * can keep those that are costly to make.
 * @param {Element} root
 * @param {Child[]} children
 */
export function render(root, ...children) {
  if (!roots.has(root)) root.replaceChildren();
  roots.set(root, updateChildren(root, roots.get(root), children));
  for (const notify of mounted.splice(0)) notify();
}

/**
 * Names each child by its key or position. An absent child keeps its position, so it does not rename its siblings.
 * @param {Child[]} children
 * @param {string} prefix
 * @param {Map<string, Shown>} named
 */
function nameChildren(children, prefix = "", named = new Map()) {
  children.forEach((child, i) => {
    if (!child) return;
    if (Array.isArray(child)) nameChildren(child, `${prefix}${i}.`, named);
    else if (typeof child === "string") named.set(`${prefix}${i}`, child);
    else if (child instanceof Node) named.set(`${prefix}${i} node`, child);
    else named.set(`${prefix}${child.tag} ${child.properties.key === undefined ? i : `=${child.properties.key}`}`, child);
  });
  return named;
}

/**
 * @param {Element} parent
 * @param {Slots | undefined} before
 * @param {Child[]} children
 */
function updateChildren(parent, before, children) {
  /** @type {Slots} */
  const slots = new Map();
  for (const [name, shown] of nameChildren(children)) slots.set(name, update(before?.get(name), shown));
  for (const [name, { node }] of before ?? []) {
    if (slots.get(name)?.node !== node && node.parentNode === parent) parent.removeChild(node);
  }
  // Moving a node resets its focus and scroll position, so those that are in order are not touched.
  let place = parent.firstChild;
  for (const { node } of slots.values()) {
    if (node === place) place = place.nextSibling;
    else parent.insertBefore(node, place);
  }
  return slots;
}

/**
 * @param {Slot | undefined} slot
 * @param {Shown} shown
 * @returns {Slot}
 */
function update(slot, shown) {
  if (slot?.shown === shown) return slot;
  if (shown instanceof Node) return { shown, node: shown };
  if (typeof shown === "string") return { shown, node: slot ? updateText(/** @type {Text} */ (slot.node), shown) : new Text(shown) };

  const { properties, children } = shown;
  const element = /** @type {HTMLElement} */ (slot?.node ?? create(shown));
  const before = /** @type {Description | undefined} */ (slot?.shown)?.properties ?? {};
  if (slot && properties.keepHeight !== before.keepHeight) {
    element.style.minHeight = properties.keepHeight ? `${element.getBoundingClientRect().height}px` : "";
  }
  const slots = updateChildren(element, slot?.slots, children); // first, since a <select>'s value needs its options
  for (const name in { ...before, ...properties }) {
    const current = name === "value" || name === "checked" ? Reflect.get(element, name) : before[name];
    if (properties[name] !== current) setProperty(element, name, properties[name]);
  }
  return { shown, node: element, slots };
}

/**
 * Only the end that differs is replaced, which keeps a selection in the rest.
 * @param {Text} node
 * @param {string} text
 */
function updateText(node, text) {
  const old = node.data;
  let same = text.startsWith(old) ? old.length : 0;
  while (same < old.length && old[same] === text[same]) same++;
  node.replaceData(same, old.length - same, text.slice(same));
  return node;
}

/** @param {Description} description */
function create({ tag, properties, isSVG }) {
  const element = isSVG ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  if (properties.onmount) mounted.push(() => properties.onmount(element));
  return element;
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {string} name
 * @param {unknown} value Undefined restores what a new element has.
 */
function setProperty(element, name, value) {
  if (name === "key" || name === "keepHeight" || name === "onmount") return;
  if (name === "style") {
    element.style.cssText = String(value ?? ""); // the content policy forbids the attribute, but not this
  } else if (element instanceof SVGElement && !name.startsWith("on")) {
    if (value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  } else {
    Reflect.set(element, name, value ?? Reflect.get(document.createElement(element.localName), name));
  }
}
