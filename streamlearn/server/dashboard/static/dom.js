// Building and updating elements. Strings only ever become text nodes, so users' text cannot become markup.

/** An element. Attributes that are false or absent are left out, and so are such children; a function is a listener. */
export function h(tag, attributes = {}, ...children) {
  return furnish(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

const present = (value) => value !== false && value !== null && value !== undefined;

function furnish(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity).filter(present)) element.append(child);
  return element;
}

/** Give an element these children, changing only what differs, so that focus and scrolling survive a live update. */
export function fill(element, ...children) {
  mend(element, h("div", {}, children));
  return element;
}

function mend(old, wanted) {
  const children = [...wanted.childNodes];
  while (old.childNodes.length > children.length) old.lastChild.remove();
  children.forEach((child, place) => {
    const held = old.childNodes[place];
    if (!held) old.append(child);
    else if (held.isEqualNode(child)) return;
    else if (held.nodeName !== child.nodeName || !(held instanceof Element)) held.replaceWith(child);
    else {
      for (const name of held.getAttributeNames()) if (!child.hasAttribute(name)) held.removeAttribute(name);
      for (const { name, value } of child.attributes) held.setAttribute(name, value);
      mend(held, child);
    }
  });
}

/** Set a control when its setting changes, and otherwise leave it to what the reader has typed. */
export function put(control, value) {
  if (control.dataset.setting !== value) control.value = control.dataset.setting = value;
}
