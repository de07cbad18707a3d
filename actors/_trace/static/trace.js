// The list of a trace's steps, with its search, its keys and its details.
// Only the rows in view exist, so a long run costs no more than a short one.

const hasTone = (tone) => (step) => step.chips.some((each) => each.tone === tone);
const FILTERS = {
  Blocked: hasTone("blocked"),
  Rewritten: hasTone("rewritten"),
  Questions: (step) => step.kind === "question",
  Failed: hasTone("failed"),
  Models: (step) => step.kind === "model",
  Tools: (step) => step.kind === "tool",
};
const plain = (text) => text.toLowerCase().replace(/\s+/g, " ").trim();
const told = ({ label, who, detail }) => `${label}${who && ` by ${who}`}${detail && ` [${detail}]`}`;

class Trace {
  steps = []; // In the order of their tree.
  showRest; // Asks for all of a step's long texts, where only their start was sent.
  #shown = [];
  #selected;
  #filter = null;
  #folded = new Set(); // Of ids.
  #scale;
  #list = $("list");

  constructor() {
    const all = this.filterButton(null, "All");
    $("filters").append(all, ...Object.entries(FILTERS).map(([key, test]) => this.filterButton({ key, test }, key)));
    $("search").oninput = () => this.#narrow(this.#filter);
    $("overview").onclick = (event) => this.#select(this.#shown[Math.floor(this.#shown.length * event.offsetX / event.target.clientWidth)]);
    this.#list.onscroll = () => this.#draw();
    new ResizeObserver(() => this.#draw()).observe(this.#list);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#draw());
    document.addEventListener("keydown", (event) => this.#onKey(event));
  }

  // Call it again as the session goes on: the reader's place, search and folds stay.
  show(rows, totals) {
    this.steps = linked(rows);
    for (const step of this.steps) step.tone = Object.keys(SIGNS).find((tone) => step.chips.some((each) => each.who && each.tone === tone));
    this.#scale = timeScale(this.steps, totals.shares);
    showSummary(this, totals);
    this.#refresh();
    const same = this.steps.find((step) => step.id === this.#selected?.id);
    if (!same) return this.#select(this.#mostTelling());
    if (same !== this.#selected) this.#describe(this.#selected = same);
    this.#draw();
  }

  forget() {
    this.#selected = this.#filter = null;
    this.#folded.clear();
    $("search").value = "";
  }

  // A `filter` has a `key` and a `test`. One that stands for a count has `whole`, and clears the search to show all of it.
  filterButton(filter, ...children) {
    const element = button("", () => {
      if (filter?.whole) $("search").value = "";
      this.#narrow(this.#filter?.key === filter?.key ? null : filter);
    }, ...children);
    element.ariaPressed = this.#filter?.key === filter?.key;
    return keyed(filter?.key ?? "", element);
  }

  reveal(id) {
    $("search").value = "";
    this.#selected = this.steps.find((step) => step.id === id);
    this.#narrow(null);
    this.#list.focus();
  }

  get #rowHeight() {
    return parseFloat(getComputedStyle(this.#list).getPropertyValue("--row"));
  }

  #mostTelling() {
    const onFirstScreen = this.steps.slice(0, Math.floor(this.#list.clientHeight / this.#rowHeight));
    return this.steps.find((step) => step.status === "waiting") ?? onFirstScreen.find((step) => step.tone === "blocked") ?? this.steps[0];
  }

  // All that the step's row and its details show.
  #words(step) {
    step.words ??= plain([
      step.kind, step.name, step.gist.join(""), step.status, ...step.chips.map(told), step.duration ? seconds(step.duration) : "",
      ...Object.entries(step.facts).flat(), ...step.causes.map(({ label }) => `because of ${label}`),
      ...Object.values(step.texts).map(({ text }) => text),
    ].join(" "));
    return step.words;
  }

  #refresh() {
    const query = plain($("search").value), filter = this.#filter;
    const hits = this.steps.filter((step) => (!filter || filter.test(step)) && (!query || this.#words(step).includes(query)));
    const wanted = new Set(), hidden = new Set();
    for (let step of hits) for (; step && !wanted.has(step); step = step.above) wanted.add(step);
    this.#shown = this.steps.filter((step) => {
      if (this.#folded.has(step.parent) || hidden.has(step.above)) hidden.add(step);
      return wanted.has(step) && !hidden.has(step);
    });
    $("count").textContent = (query || filter ? `${number(hits.length)} of ` : "") + counted(this.steps.length, "step");
    $("rows").style.height = `calc(${this.#shown.length} * var(--row))`;
    for (const each of $("trace").querySelectorAll("[aria-pressed]")) each.ariaPressed = each.dataset.key === (filter?.key ?? "");
    return hits;
  }

  #narrow(filter) {
    this.#filter = filter;
    this.#folded.clear();
    const hits = this.#refresh();
    this.#select(hits.includes(this.#selected) ? this.#selected : hits[0]);
  }

  #fold(step, closed) {
    if (closed) this.#folded.add(step.id); else this.#folded.delete(step.id);
    this.#refresh();
    this.#select(step);
  }

  #row(step, index, span) {
    const folded = this.#folded.has(step.id), toggle = make("span", "fold");
    toggle.ariaHidden = true;
    const label = make("span", `label ${step.kind}`, toggle, make("span", "dot"),
      make("b", "clip", isolated(step.name)), make("span", "soft clip", ...step.gist.map(isolated)));
    label.style.paddingLeft = `${Math.min(step.depth, 10) * 14}px`;
    const row = make("div", step.tone ? `row marked ${step.tone}` : "row", label, make("span", "marks", ...distinct(step.chips).map((each) => chip(each))),
      track(step, this.#scale, span), make("span", "time", step.duration && seconds(step.duration)), make("span", "cost", step.cost));
    row.style.top = `calc(${index} * var(--row))`;
    Object.assign(row, { id: `step-${step.id}`, role: "treeitem", ariaLevel: step.depth + 1, ariaSelected: step === this.#selected });
    row.onclick = () => this.#select(step);
    if (step.below.length) {
      row.ariaExpanded = !folded;
      toggle.textContent = folded ? "▸" : "▾";
      toggle.onclick = () => this.#fold(step, !folded);
    }
    return keyed(step.id, row);
  }

  #draw() {
    const list = this.#list, first = Math.floor(list.scrollTop / this.#rowHeight);
    const inView = this.#shown.slice(first, first + Math.ceil(list.clientHeight / this.#rowHeight) + 1);
    // The timeline fits the rows in view. An open invocation would stretch it to the whole run.
    const leaves = inView.filter((step) => step.kind !== "invocation" || !step.below.length || this.#folded.has(step.id));
    const fitted = leaves.length ? leaves : inView;
    const span = [Math.min(...fitted.map((step) => step.start)), Math.max(...fitted.map((step) => step.end))];
    patch($("rows"), ...inView.map((step, index) => this.#row(step, first + index, span)));
    $("axis").replaceChildren();
    if (inView.length) {
      const offset = span[0] - this.steps[0].start;
      $("axis").append(make("span", "", offset < 0.01 ? "start" : `+${seconds(offset)}`), make("span", "", `${seconds(span[1] - span[0])} across`));
    }
    list.setAttribute("aria-activedescendant", inView.includes(this.#selected) ? `step-${this.#selected.id}` : "");
    drawOverview($("overview"), this.#shown, first, inView.length);
  }

  #select(step) {
    const list = this.#list, height = this.#rowHeight, top = this.#shown.indexOf(step) * height;
    if (top >= 0) {
      const nearest = Math.min(top, Math.max(list.scrollTop, top + height - list.clientHeight));
      const jumped = Math.abs(nearest - list.scrollTop) > 2 * height;
      list.scrollTop = jumped ? top - list.clientHeight / 2 : nearest; // After a jump, it is put among its neighbours.
    }
    if (step !== this.#selected) $("details").scrollTop = 0;
    this.#selected = step;
    this.#draw();
    this.#describe(step);
  }

  #describe(step) {
    if (!step) return patch($("details"), make("p", "soft", "No step to show."));
    const facts = { Status: step.status, Began: moment(step.start), ...step.facts };
    if (step.expires_at) facts.Expires = moment(step.expires_at);
    if (step.duration) facts[step.kind === "question" ? "Waited" : "Took"] = seconds(step.duration);
    patch($("details"),
      make("h2", "caption", step.kind === "invocation" && step.above ? "delegate" : step.kind),
      make("p", "name", isolated(step.name)),
      ...step.chips.map(detailedChip),
      becauseOf(step.causes, (id, label) => Object.assign(button("link", () => this.reveal(id), label), { role: "link" })),
      make("dl", "", ...Object.entries(facts).flatMap(([name, value]) => [make("dt", "", name), make("dd", "", isolated(value))])),
      ...textsOf(step, () => this.showRest(step)));
  }

  #onKey(event) {
    const elsewhere = event.target.matches("input, textarea") && event.target !== $("search");
    if (event.ctrlKey || event.metaKey || event.altKey || elsewhere || !$("trace").offsetParent) return;
    const action = this.#keysAt(event.target)[event.key];
    if (action) {
      event.preventDefault();
      action();
    }
  }

  #keysAt(target) {
    const list = this.#list, shown = this.#shown, selected = this.#selected, at = shown.indexOf(selected);
    const toList = () => list.focus();
    const showAll = () => this.reveal(selected?.id);
    if (target === $("search")) return { Enter: toList, ArrowDown: toList, Escape: showAll };
    const jump = (step) => () => {
      this.#select(step ?? selected);
      list.focus();
    };
    const anywhere = {
      "/": () => $("search").focus(),
      n: jump(shown.find((step, index) => index > at && step.tone)),
      p: jump(shown.findLast((step, index) => index < at && step.tone)),
      Escape: target === $("details") ? toList : showAll,
    };
    if (target !== list && target !== document.body) return anywhere;
    const move = (index) => () => this.#select(shown[Math.min(shown.length - 1, Math.max(0, index))]);
    const page = Math.floor(list.clientHeight / this.#rowHeight);
    const folded = this.#folded.has(selected?.id), open = Boolean(selected?.below.length) && !folded;
    return {
      ...anywhere,
      ArrowDown: move(at + 1), ArrowUp: move(at - 1), PageDown: move(at + page), PageUp: move(at - page), Home: move(0), End: move(Infinity),
      ArrowLeft: open ? () => this.#fold(selected, true) : () => this.#select(selected?.above ?? selected),
      ArrowRight: folded ? () => this.#fold(selected, false) : move(at + open),
      Enter: () => $("details").focus(),
    };
  }
}

const trace = new Trace();
