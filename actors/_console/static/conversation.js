// A session's steps as a conversation. It is drawn from the journal, so it keeps what a trim took from the model.

const TURNS_AT_A_TIME = 200;
const QUIET_ENDINGS = ["end_turn", "stop_sequence", "unfinished", "paused"];

class Conversation {
  #drawn = new Map(); // By step id: its element, and the rows that it was drawn from.
  #opened = new Set(); // The ids of the calls that the reader has unfolded.
  #limit = TURNS_AT_A_TIME;
  #steps = [];

  constructor() {
    $("earlier").onclick = () => {
      this.#limit += TURNS_AT_A_TIME;
      this.show(this.#steps);
    };
  }

  forget() {
    this.#drawn.clear();
    this.#opened.clear();
    this.#limit = TURNS_AT_A_TIME;
    this.show([]);
  }

  // Elements that have not changed stay in place, with their selection and focus.
  show(steps) {
    this.#steps = steps;
    const turns = steps.filter((step) => !step.above).flatMap((root) => [...root.below, root]);
    const elements = turns.slice(-this.#limit).map((step) => this.#cached(step)).filter(Boolean);
    const wanted = new Set(elements), list = $("turns");
    for (const element of [...list.children]) if (!wanted.has(element)) element.remove();
    elements.forEach((element, index) => list.children[index] === element || list.insertBefore(element, list.children[index] ?? null));
    say($("earlier"), turns.length > this.#limit ? "Show earlier steps" : null);
  }

  showDraft(draft) {
    $("draft").hidden = !draft?.text && !draft?.thinking;
    $("draft-text").textContent = draft?.text ?? "";
    $("draft-thinking").textContent = draft?.thinking ?? "";
    for (const element of $("turns").querySelectorAll(".running[data-call]")) {
      element.textContent = draft?.progress[element.dataset.call] ?? element.textContent;
    }
  }

  #cached(step) {
    const within = (each) => [each, ...each.below.flatMap(within)];
    const rows = step.above ? within(step) : [step], known = this.#drawn.get(step.id);
    if (known?.rows.length !== rows.length || rows.some((row, index) => row !== known.rows[index])) {
      this.#drawn.set(step.id, { rows, element: this.#turn(step) });
    }
    return this.#drawn.get(step.id).element;
  }

  #turn(step) {
    switch (step.kind) {
      case "prompt": return this.#prompt(step);
      case "model": return this.#reply(step);
      case "invocation": return this.#ending(step);
      default: return this.#unfolding(step);
    }
  }

  // A step's decisions, and the answers to its questions.
  #chips(step) {
    const answered = step.below.filter((each) => each.kind === "question");
    return [...chipsOf({ ...step, marks: step.marks.filter((mark) => mark.counts) }), ...answered.flatMap(chipsOf)];
  }

  #prompt(step) {
    const author = step.facts["Told by"] ?? step.facts.Author ?? step.name;
    const time = new Date(step.start * 1000).toLocaleTimeString([], { timeStyle: "short" });
    return make("div", "said", make("small", "", isolated(author), " · ", isolated(time)),
      step.texts.Prompt && make("p", "", step.texts.Prompt), make("div", "chips", ...this.#chips(step)));
  }

  #reply(step) {
    const chips = this.#chips(step);
    if (!step.texts.Reply && !chips.length) return null;
    return make("div", "", step.texts.Reply && make("p", "reply", step.texts.Reply), make("div", "chips", ...chips));
  }

  #ending(step) {
    if (QUIET_ENDINGS.includes(step.status)) return null;
    const by = step.facts["Ended by"], how = { cancelled: "Stopped", steered: "Steered" }[step.status] ?? `Ended: ${step.status}`;
    const why = !by && step.texts.Reason;
    return make("p", "aside", make("span", "", how, by && " by ", by && isolated(by), why && ". ", why && isolated(why)));
  }

  // A call, or a history that was brought in.
  #unfolding(step) {
    const running = step.status === "unfinished" && make("span", "chip status running clip", step.texts.Progress?.split("\n").at(-1) ?? "running");
    if (running) running.dataset.call = step.facts.Call;
    const summary = make("summary", "", make("b", "clip", isolated(step.name)), make("span", "gist soft clip", ...isolatedPieces(step.gist)),
      ...this.#chips(step), running, step.duration && make("span", "took", seconds(step.duration)));
    const element = make("details", "did", summary);
    element.open = this.#opened.has(step.id);
    element.append(this.#inner(step));
    element.ontoggle = () => element.open ? this.#opened.add(step.id) : this.#opened.delete(step.id);
    return element;
  }

  #inner(step) {
    const texts = Object.entries(step.texts).flatMap(([name, text]) => [make("h3", "caption", name), make("pre", "", text)]);
    const delegates = step.below.filter((each) => each.kind === "invocation").flatMap((delegate) =>
      [make("h3", "caption", "Delegate ", isolated(delegate.name)), ...[...delegate.below, delegate].map((each) => this.#turn(each))]);
    return make("div", "inner", ...texts, ...delegates);
  }
}
