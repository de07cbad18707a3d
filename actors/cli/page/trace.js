"use strict";
// Recorded text reaches the page only as text nodes, through `make`.

const data = JSON.parse(document.getElementById("data").textContent);
const steps = data.steps; // In the order of their tree.
const ROW = 28; // The height of `.row`. Only the rows in view exist, so a long run costs no more than a short one.
const TONES = {
  blocked: "blocked", stopped: "blocked", refused: "blocked",
  rewritten: "rewritten", supplied: "rewritten", approved: "approved", asked: "pending",
};
const SIGNS = { blocked: "✕", rewritten: "✎", approved: "✓", pending: "?", other: "•" };
const FAILURES = ["error", "timeout", "unknown", "invalid"];
const SHARES = { model: "Models", tool: "Tools", question: "Awaiting answers", invocation: "Hooks and other" };

const $ = (id) => document.getElementById(id);
const toneOf = (verdict) => TONES[verdict] ?? "other";
const hasTone = (tone) => (step) => step.marks.some(([verdict]) => toneOf(verdict) === tone);
const number = (value) => value.toLocaleString("en");

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function button(action, ...children) {
  return Object.assign(make("button", "", ...children), { onclick: action });
}

function seconds(value) {
  if (value < 0.9995) return `${(value * 1000).toFixed(value < 0.00995 ? 1 : 0)} ms`;
  if (value < 59.95) return `${value.toFixed(1)} s`;
  const minutes = Math.floor(Math.round(value) / 60);
  return minutes < 60 ? `${minutes} min ${Math.round(value) % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function chip(verdict, label, rest = "") {
  return make("span", `chip clip ${toneOf(verdict)}`, `${SIGNS[toneOf(verdict)]} ${label}`, make("span", "", rest));
}

const byId = new Map(steps.map((step) => [step.id, step]));
for (const step of steps) {
  step.above = byId.get(step.parent);
  step.depth = step.above ? step.above.depth + 1 : 0;
  step.tone = Object.keys(SIGNS).find((tone) => hasTone(tone)(step));
  if (step.above) step.above.branches = true;
  if (step.above && step.kind === "invocation") step.above.delegates = true;
}

// The timeline. An hour's wait for a person would leave no room for the work, so long gaps in the work are shortened.

const scale = (() => {
  const work = steps.filter((step) => step.kind !== "invocation" && step.kind !== "question")
    .map((step) => [step.end - step.duration, step.end]).sort((a, b) => a[0] - b[0]);
  const busy = data.shares.model + data.shares.tool;
  const longest = Math.max(4 * busy / Math.max(work.length, 16), 0.001); // About four steps' worth.
  const gaps = []; // Each with its start, its end, and the time removed before it.
  let reached = steps[0]?.start ?? 0, removed = 0;
  for (const [start, end] of [...work, [steps.reduce((last, step) => Math.max(last, step.end), 0), 0]]) {
    if (start - reached > 2 * longest) {
      gaps.push([reached, start, removed]);
      removed += start - reached - longest;
    }
    reached = Math.max(reached, end);
  }
  return (time) => {
    let low = 0, high = gaps.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (gaps[middle][0] <= time) low = middle + 1; else high = middle;
    }
    if (!low) return time;
    const [start, end, before] = gaps[low - 1];
    return start - before + (time < end ? longest * (time - start) / (end - start) : longest + time - end);
  };
})();

function bar(className, start, end, [from, to]) {
  const place = (time) => 100 * Math.min(1, Math.max(0, (scale(time) - scale(from)) / (scale(to) - scale(from) || 1)));
  const element = make("span", `bar ${className}`);
  element.classList.toggle("shortened", className === "question" && scale(end) - scale(start) < 0.9 * (end - start));
  element.style.left = `min(${place(start)}%, 100% - 3px)`;
  element.style.width = `${place(end) - place(start)}%`;
  return element;
}

// The list.

const list = $("list");
let shown = [], selected = null, filter = null;
const folded = new Set();

function matches(step, query) {
  step.words ??= [step.kind, step.name, step.status, step.marks, Object.values(step.facts), Object.values(step.texts)]
    .flat(2).join("\n").toLowerCase();
  return step.words.includes(query) && (!filter || filter.test(step));
}

function refresh() {
  const query = $("search").value.trim().toLowerCase(), narrowed = query || filter;
  const hits = narrowed ? steps.filter((step) => matches(step, query)) : steps;
  const wanted = new Set(), hidden = new Set();
  for (let step of hits) for (; step && !wanted.has(step); step = step.above) wanted.add(step);
  shown = steps.filter((step) => {
    if (folded.has(step.above) || hidden.has(step.above)) hidden.add(step);
    return wanted.has(step) && !hidden.has(step);
  });
  $("count").textContent = `${narrowed ? `${number(hits.length)} of ` : ""}${number(steps.length)} steps`;
  $("rows").style.height = `${shown.length * ROW}px`;
  for (const each of document.querySelectorAll("[aria-pressed]")) each.ariaPressed = each.filter === filter;
  return hits;
}

function narrow(to) {
  filter = to;
  folded.clear();
  const hits = refresh();
  select(hits.includes(selected) ? selected : hits[0]);
}

function filterButton(test, ...children) {
  const element = button(() => narrow(filter === element.filter ? null : element.filter), ...children);
  return Object.assign(element, { filter: test && { test }, ariaPressed: false });
}

function fold(step, closed) {
  if (closed) folded.add(step); else folded.delete(step);
  refresh();
  select(step);
}

function row(step, index, span) {
  const toggle = make("span", "fold", step.branches ? (folded.has(step) ? "▸" : "▾") : "");
  toggle.ariaHidden = true;
  toggle.onclick = () => step.branches && fold(step, !folded.has(step));
  const label = make("span", `label ${step.kind}`, toggle, make("span", "dot"), make("b", "clip", step.name), make("span", "soft clip", step.gist));
  label.style.paddingLeft = `${Math.min(step.depth, 10) * 14}px`;
  const marks = make("span", "marks", ...step.marks.map(([verdict, who]) => chip(verdict, verdict, ` by ${who}`)));
  if (FAILURES.includes(step.status)) marks.prepend(make("span", "chip pending", `! ${step.status}`));
  const track = make("span", "track", bar(`span ${step.kind}`, step.start, step.end, span),
    bar(step.tone === "blocked" && !step.duration ? "blocked" : step.kind, step.end - step.duration, step.end, span));
  const element = make("div", `row ${step.tone ? `marked ${step.tone}` : ""}`, label, marks, track,
    make("span", "time", step.duration ? seconds(step.duration) : ""));
  element.style.top = `${index * ROW}px`;
  Object.assign(element, { id: `step-${step.id}`, role: "treeitem", ariaLevel: step.depth + 1, ariaSelected: step === selected });
  if (step.branches) element.ariaExpanded = !folded.has(step);
  element.onclick = () => select(step);
  return element;
}

function draw() {
  const first = Math.floor(list.scrollTop / ROW);
  const inView = shown.slice(first, first + Math.ceil(list.clientHeight / ROW) + 1);
  const leaves = inView.filter((step) => !step.branches || step.kind !== "invocation" || folded.has(step));
  const span = [Math.min(...leaves.map((step) => step.start)), Math.max(...leaves.map((step) => step.end))];
  if (!leaves.length) span.splice(0, 2, inView[0]?.start, inView[0]?.end);
  $("rows").replaceChildren(...inView.map((step, index) => row(step, first + index, span)));
  const offset = span[0] - steps[0]?.start;
  const axis = inView.length ? [offset < 0.001 ? "start" : `+${seconds(offset)}`, `${seconds(span[1] - span[0])} across`] : [];
  $("axis").replaceChildren(...axis.map((text) => make("span", "", text)));
  list.setAttribute("aria-activedescendant", inView.includes(selected) ? `step-${selected.id}` : "");
  drawOverview(first, inView.length);
}

// One tick for each step, and a tall one for each decision, so that a single block among thousands shows.
function drawOverview(first, count) {
  const canvas = $("overview"), style = getComputedStyle(canvas), pen = canvas.getContext("2d");
  const width = canvas.width = canvas.clientWidth * devicePixelRatio, height = canvas.height = canvas.clientHeight * devicePixelRatio;
  const unit = width / shown.length, gap = unit > 6 ? 2 : 0;
  const paint = (colour, test, top, least) => {
    pen.fillStyle = style.getPropertyValue(`--${colour}`);
    shown.forEach((step, index) => test(step, index) &&
      pen.fillRect(Math.min(index * unit, width - least), height * top, Math.max(unit - gap, least), height * (1 - 2 * top)));
  };
  pen.fillStyle = style.getPropertyValue("--chosen");
  pen.fillRect(first * unit, 0, Math.max(count * unit, 6), height);
  paint("line", () => true, 0.38, 1);
  for (const tone of Object.keys(SIGNS).reverse()) paint(tone, (step) => step.tone === tone, 0.22, 2);
}

function select(step) {
  selected = step;
  const top = shown.indexOf(step) * ROW;
  const nearest = Math.min(top, Math.max(list.scrollTop, top + ROW - list.clientHeight));
  // After a jump, the step is put among its neighbours.
  if (top >= 0) list.scrollTop = Math.abs(nearest - list.scrollTop) > 2 * ROW ? top - list.clientHeight / 2 : nearest;
  draw();
  if (!step) return $("details").replaceChildren(make("p", "soft", "No step to show."));
  const facts = { Status: step.status, Began: new Date(step.start * 1000).toLocaleString(), ...step.facts };
  if (step.duration) facts.Took = seconds(step.duration);
  $("details").replaceChildren(
    make("h2", "", step.kind === "invocation" && step.above ? "delegate" : step.kind),
    make("p", "name", step.name),
    ...step.marks.map(([verdict, who, detail]) => chip(verdict, verdict, ` by ${who}${detail && ` [${detail}]`}`)),
    make("dl", "", ...Object.entries(facts).flatMap(([name, value]) => [make("dt", "", name), make("dd", "", value)])),
    ...Object.entries(step.texts).flatMap(([name, text]) => [make("h3", "", name), make("pre", "", text)]),
  );
}

function reveal(step) {
  $("search").value = "";
  selected = step;
  narrow(null);
  list.focus();
}

list.onscroll = draw;
new ResizeObserver(draw).observe(list);
matchMedia("(prefers-color-scheme: dark)").onchange = draw;
$("search").oninput = () => narrow(filter);
$("overview").onclick = (event) => select(shown[Math.floor(shown.length * event.offsetX / event.target.clientWidth)]);

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const at = shown.indexOf(selected), page = Math.floor(list.clientHeight / ROW);
  const move = (index) => () => select(shown[Math.min(shown.length - 1, Math.max(0, index))]);
  const jump = (step) => () => { select(step ?? selected); list.focus(); };
  const anywhere = {
    "/": () => $("search").focus(),
    n: jump(shown.find((step, index) => index > at && step.tone)),
    p: jump(shown.findLast((step, index) => index < at && step.tone)),
  };
  const inList = {
    ArrowDown: move(at + 1), ArrowUp: move(at - 1), PageDown: move(at + page), PageUp: move(at - page),
    Home: move(0), End: move(Infinity), Enter: () => $("details").focus(),
    ArrowLeft: () => selected?.branches && !folded.has(selected) ? fold(selected, true) : select(selected?.above ?? selected),
    ArrowRight: () => folded.has(selected) ? fold(selected, false) : move(at + Boolean(selected?.branches))(),
  };
  const keys = event.target === $("search") ? { Enter: () => list.focus(), ArrowDown: () => list.focus() }
    : { ...anywhere, ...([list, document.body].includes(event.target) && inList) };
  keys.Escape = () => event.target === $("details") ? list.focus() : reveal(selected);
  if (keys[event.key]) {
    event.preventDefault();
    keys[event.key]();
  }
};

// The summary.

function showTotals() {
  const count = (kind) => number(steps.filter((step) => step.kind === kind).length);
  const totals = {
    Status: steps.findLast((step) => !step.above)?.status.replace("end_turn", "done") ?? "new",
    Time: seconds(Object.values(data.shares).reduce((a, b) => a + b)),
    "Model calls": count("model"), "Tool calls": count("tool"), Tokens: number(data.tokens), Cost: data.cost,
  };
  document.title = `${data.session} · hookbus trace`;
  $("title").textContent = data.session;
  $("totals").append(...Object.entries(totals).map(([name, value]) => make("div", "", make("dt", "", name), make("dd", "", value))));
}

function showDeciders() {
  const groups = new Map(), rank = (group) => Object.keys(SIGNS).indexOf(toneOf(group.verdict));
  for (const step of steps) for (const [verdict, who] of step.marks) {
    const key = `${verdict} ${who}`;
    if (!groups.has(key)) groups.set(key, { verdict, who, steps: new Set() });
    groups.get(key).steps.add(step);
  }
  const buttons = [...groups.values()].sort((a, b) => rank(a) - rank(b)).map((group) => {
    const subjects = new Set([...group.steps].map((step) => (step.kind === "question" ? step.above : step).name));
    return filterButton((step) => group.steps.has(step), chip(group.verdict, `${number(group.steps.size)} ${group.verdict}`),
      make("b", "clip", group.who), make("span", "soft clip", [...subjects].slice(0, 5).join(", ")));
  });
  $("deciders").append(...buttons.length ? buttons : [make("p", "soft", "No subscriber blocked, rewrote or asked anything.")]);
}

function showShares() {
  const total = Object.values(data.shares).reduce((a, b) => a + b) || 1;
  for (const [kind, name] of Object.entries(SHARES)) {
    const share = data.shares[kind] / total, part = make("span", kind);
    part.style.flex = `${share * 100} 0 ${share ? 2 : 0}px`;
    $("shares").append(part);
    $("legend").append(make("div", kind, make("span", "dot"), make("span", "soft", name), make("b", "", seconds(data.shares[kind]))));
  }
  const slowest = steps.filter((step) => step.duration && !step.delegates)
    .sort((a, b) => b.duration - a.duration);
  const worst = ["model", "tool"].flatMap((kind) => slowest.find((step) => step.kind === kind) ?? []);
  $("slowest").append(make("span", "soft", worst.length ? "Slowest" : ""), ...worst.map((step) =>
    button(() => reveal(step), make("span", "clip", step.name), make("b", "", seconds(step.duration)))));
}

const FILTERS = {
  All: null, Blocked: hasTone("blocked"), Rewritten: hasTone("rewritten"),
  Questions: (step) => step.kind === "question", Failed: (step) => FAILURES.includes(step.status),
  Models: (step) => step.kind === "model", Tools: (step) => step.kind === "tool",
};
$("filters").append(...Object.entries(FILTERS).map(([name, test]) => filterButton(test, name)));
showTotals();
showDeciders();
showShares();
refresh();
select(steps.find((step, index) => step.tone === "blocked" && (index + 1) * ROW < list.clientHeight) ?? steps[0]);
