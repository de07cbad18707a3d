// What every page uses. Recorded text reaches a page only as text nodes, through `make`.

const $ = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((a, b) => a + b, 0);
const moment = (time, timeStyle = "medium") => new Date(time * 1000).toLocaleString([], { dateStyle: "medium", timeStyle });

// A child that is false, null, undefined or empty is left out.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter(Boolean));
  return element;
}

// Someone's words within a line of ours. Written right to left, they would otherwise reorder what stands around them.
const isolated = (text) => make("bdi", "", text);

function button(className, action, ...children) {
  return Object.assign(make("button", className, ...children), { type: "button", onclick: action });
}

// Give an element the key by which `patch` knows it again when its neighbours have changed.
function keyed(key, element) {
  element.dataset.key = key;
  return element;
}

// Make `parent` hold what `children` do, and keep each of its elements that is still wanted. Replacing them would drop
// a click that is under way, the keyboard's place and the selection, so all that is drawn more than once goes through here.
function patch(parent, ...children) {
  const kind = (node) => `${node.nodeName} ${node.dataset?.key}`;
  const old = Map.groupBy(parent.childNodes, kind);
  const wanted = [...make("div", "", ...children).childNodes].map((fresh) => updated(old.get(kind(fresh))?.shift(), fresh));
  for (const left of [...old.values()].flat()) left.remove();
  wanted.forEach((node, index) => parent.childNodes[index] === node || parent.insertBefore(node, parent.childNodes[index] ?? null));
}

function updated(node, fresh) {
  if (!node) return fresh;
  if (node instanceof Text) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return node;
  }
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === node.getAttribute(name)) continue; // What is unfolded is the reader's choice.
    if (name === "style") node.style.cssText = fresh.style.cssText; // The page's policy refuses the attribute.
    else if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  node.onclick = fresh.onclick;
  patch(node, ...fresh.childNodes);
  return node;
}

function seconds(value) {
  if (value < 0.00995) return `${(value * 1000).toFixed(1)} ms`;
  if (value < 0.9995) return `${(value * 1000).toFixed(0)} ms`;
  if (value < 59.95) return `${value.toFixed(1)} s`;
  const minutes = Math.floor(Math.round(value) / 60);
  if (minutes < 60) return `${minutes} min ${Math.round(value) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function totalsOf(totals) {
  return Object.entries(totals).map(([name, value]) => make("div", "", make("dt", "caption", name), make("dd", "", value)));
}

// The server says in chips what became of a step, and who decided so. A chip's tone is the class that colours it.

const SIGNS = { blocked: "✕", failed: "!", rewritten: "✎", approved: "✓", pending: "?", running: "▸", other: "•" }; // The gravest first.

function chip({ tone, label, who }, ...rest) {
  return make("span", `chip clip ${tone}`, `${SIGNS[tone]} ${label}`, make("span", "", who && " by ", who && isolated(who), ...rest));
}

const detailedChip = (data) => chip(data, data.detail && " ", data.detail && isolated(`[${data.detail}]`));

// One for each label and author, however many slots they wrote.
const distinct = (chips) => [...new Map(chips.map((each) => [`${each.label} ${each.who}`, each])).values()];

// The server may send only the start of a long text. `showRest` asks it for the whole.
function restButton({ rest }, showRest) {
  return rest && button("link", showRest, `Show the other ${counted(rest, "character")}`);
}

function textsOf(step, showRest) {
  return Object.entries(step.texts).flatMap(([name, excerpt]) =>
    [make("h3", "caption", name), make("pre", "", excerpt.text), restButton(excerpt, showRest)]);
}

// The earlier calls on which a decision rests. `linkTo` makes a link from a step's id and a label.
function becauseOf(causes, linkTo) {
  const links = causes.map(({ label, step }) => step === null ? isolated(label) : linkTo(step, isolated(label)));
  return causes.length && make("p", "because soft", "Because of ", ...links.flatMap((link) => [", ", link]).slice(1));
}

// Give each row its `above`, `below` and `depth`, and return them in the order of their tree.
function linked(rows) {
  const byId = new Map(rows.map((row) => [row.id, Object.assign(row, { below: [] })]));
  const roots = [];
  for (const row of [...rows].sort((a, b) => a.id - b.id)) {
    row.above = byId.get(row.parent);
    row.depth = row.above ? row.above.depth + 1 : 0;
    (row.above?.below ?? roots).push(row);
  }
  const within = (row) => [row, ...row.below.flatMap(within)];
  return roots.flatMap(within);
}
