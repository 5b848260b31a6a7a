// Builds and updates elements. Strings only ever become text nodes, so users' text cannot become markup.

/** Make an element. Attributes and children that are false or absent are left out, and a function is a listener. */
export function h(tag, attributes = {}, ...children) {
  return build(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const isPresent = (value) => value !== false && value !== null && value !== undefined;

function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (isPresent(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity).filter(isPresent)) element.append(child);
  return element;
}

let respectsReader = true;

/**
 * Give an element these children, changing only what differs, so that focus and scrolling survive a live update.
 * Selected text stays as it is, and so does the order of the rows in a table that the reader points at.
 */
export function fill(element, ...children) {
  patch(element, h("div", {}, children));
  return element;
}

/** Draw what the reader has asked for, even over a selection or the rows under the pointer. */
export function unconditionally(draw) {
  respectsReader = false;
  try {
    draw();
  } finally {
    respectsReader = true;
  }
}

const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);

/** A touch leaves its element hovered for good, so only a mouse counts. */
export const isInUse = (element) =>
  respectsReader && (isSelected(element) || (element.matches(":hover") && matchMedia("(hover: hover)").matches));

function patch(old, wanted) {
  if (old.nodeName === "TBODY" && old.firstChild.dataset.row && isInUse(old)) return patchRowsInPlace(old, wanted);
  const children = [...wanted.childNodes];
  while (old.childNodes.length > children.length) old.lastChild.remove();
  children.forEach((child, place) => {
    if (old.childNodes[place]) patchNode(old.childNodes[place], child);
    else old.append(child);
  });
}

function patchNode(held, child) {
  if (held.isEqualNode(child) || (held instanceof Text && respectsReader && isSelected(held))) return;
  if (held.nodeName !== child.nodeName || !(held instanceof Element)) return held.replaceWith(child);
  for (const name of held.getAttributeNames()) if (!child.hasAttribute(name)) held.removeAttribute(name);
  for (const { name, value } of child.attributes) held.setAttribute(name, value);
  patch(held, child);
}

/** Each row gets its new figures where it stands. One that has left the table keeps its old ones, and fades. */
function patchRowsInPlace(old, wanted) {
  const rows = new Map([...wanted.rows].map((row) => [row.dataset.row, row]));
  for (const row of old.rows) {
    if (rows.has(row.dataset.row)) patchNode(row, rows.get(row.dataset.row));
    else row.classList.add("gone");
  }
}

/** Make these very elements the children. Those that are in place already are not moved, and so keep the focus. */
export function arrange(parent, elements) {
  for (const child of [...parent.children]) if (!elements.includes(child)) child.remove();
  elements.forEach((element, place) => {
    if (parent.children[place] !== element) parent.insertBefore(element, parent.children[place]);
  });
}

/** Set a control when its setting changes, and otherwise leave it to what the reader has typed. */
export function setValue(control, value) {
  if (control.dataset.setting !== value) control.value = control.dataset.setting = value;
}
