// Every string reaches the page through h(), as a text node or an attribute's value.

export const $ = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

// h makes an element from "tag.class.class". Children that are empty or false are left out.
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length > 0) element.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    const { onclick = null, ...attributes } = children.shift();
    element.onclick = onclick;
    for (const [name, value] of Object.entries(attributes)) {
      if (value !== false && value !== undefined) element.setAttribute(name, value);
    }
  }
  element.append(...present(children));
  return element;
}

// fill gives a container new content. It keeps the nodes that it can, and so the
// keyboard's focus, the selection and the scroll position.
export function fill(container, ...children) {
  patchChildren(container, [...h("div", children).childNodes]);
}

function patchChildren(parent, wanted) {
  wanted.forEach((node, i) => {
    const old = parent.childNodes[i];
    if (!old) parent.append(node);
    else if (old.nodeName !== node.nodeName) old.replaceWith(node);
    else if (old instanceof Element) patchElement(old, node);
    else if (old.data !== node.data) old.data = node.data;
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function patchElement(old, wanted) {
  for (const name of old.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  old.onclick = wanted.onclick;
  patchChildren(old, [...wanted.childNodes]);
}

// A tone is "good", "warn", "bad" or "calm".
export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const notice = (tone, ...text) => h(`p.notice.${tone}`, text);
export const note = (...text) => h("p.note", text);

// key shows a name that the API has escaped. A bare quote cannot be part of one.
export const key = (name) => h("code.key", { title: name }, name || '""');

// On a narrow screen, a table of more columns than this shows each row as a block, with the headings in it.
const FEW_COLUMNS = 3;

// grid makes a table, with an optional last row of totals. A column is [heading, row => content, class].
export function grid(columns, rows, total) {
  const spec = (tag, kind) => (kind ? `${tag}.${kind}` : tag);
  const line = (row) => h("tr", columns.map(([heading, content, kind]) => h(spec("td", kind), { "data-heading": heading || false }, [content(row)])));
  return h("div.scroll", h(spec("table", columns.length > FEW_COLUMNS && "folds"),
    h("thead", h("tr", columns.map(([heading, , kind]) => h(spec("th", kind), heading)))),
    h("tbody", rows.map(line)),
    total && h("tfoot", line(total))));
}

// listing fills a container with the first few items, and a button that shows the rest.
export function listing(container, options) {
  const { items, draw, empty, footer, few = 6 } = options;
  const all = container.classList.contains("expanded");
  const toggle = () => {
    container.classList.toggle("expanded");
    listing(container, options);
  };
  fill(container,
    items.length > 0 ? draw(all ? items : items.slice(0, few)) : h("p.empty", empty),
    items.length > few && h("button.more", { onclick: toggle, "aria-expanded": String(all) }, all ? "Show fewer" : `Show all ${items.length}`),
    footer);
}
