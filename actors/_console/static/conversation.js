// A session's steps as a conversation. It is drawn from the journal, so it keeps what a trim took from the model.

const TURNS_AT_A_TIME = 200;
const QUIET_ENDINGS = ["end_turn", "stop_sequence", "unfinished", "paused", "crashed"];
const ENDINGS = { cancelled: "Stopped", steered: "Steered", error: "Failed" };

// The one place where HTML enters a page. The server made it from Markdown, with the reply's own HTML left as text.
function markdown(html) {
  const element = Object.assign(make("div", "reply"), { innerHTML: html });
  for (const link of element.querySelectorAll("a")) Object.assign(link, { className: "link", target: "_blank", rel: "noreferrer" });
  return element;
}

const aside = (...children) => make("p", "aside", make("span", "", ...children));

class Conversation {
  #session;
  #showRest;
  #limit = TURNS_AT_A_TIME;
  #namesSpeakers; // Only once the conversation has changed hands.
  #progress; // The latest word of each tool that is at work, by call id.

  constructor(session, showRest) {
    this.#session = session;
    this.#showRest = showRest;
  }

  show(steps, progress) {
    this.#progress = progress;
    this.#namesSpeakers = steps.some((step) => step.kind === "handoff");
    const turns = steps.filter((step) => !step.above).flatMap((root) => [...root.below, root]);
    patch($("turns"), ...this.#turns(turns.slice(-this.#limit)));
    say($("earlier"), turns.length > this.#limit ? `Show earlier steps (${number(turns.length - this.#limit)} left)` : null);
    $("earlier").onclick = () => {
      this.#limit += TURNS_AT_A_TIME;
      this.show(steps, progress);
    };
  }

  #turns(steps) {
    return steps.map((step) => {
      const element = this.#turn(step);
      return element && keyed(`${this.#session} ${step.id}`, element);
    });
  }

  #turn(step) {
    switch (step.kind) {
      case "prompt": return this.#prompt(step);
      case "model": return this.#reply(step);
      case "handoff": return aside("Handed to ", isolated(step.name));
      case "import": return step.texts.History ? this.#unfolding(step) : aside("History: ", ...step.gist.map(isolated));
      case "invocation": return this.#ending(step);
      default: return this.#unfolding(step);
    }
  }

  // The answers to a step's questions, and then what became of it.
  #chips(step) {
    const questions = step.below.filter((each) => each.kind === "question");
    return [...questions, step].flatMap((each) => distinct(each.chips.filter(({ echo }) => !echo))).map((data) => {
      const progress = data.tone === "running" && (this.#progress[step.facts.Call] ?? step.texts.Progress?.text.split("\n").at(-1));
      return chip({ ...data, label: progress || data.label });
    });
  }

  #prompt(step) {
    const author = step.facts["Told by"] ?? step.facts.Author ?? step.name, said = step.texts.Prompt;
    return make("div", "said", make("small", "", isolated(author), " · ", isolated(moment(step.start, "short"))),
      said && make("p", "", said.text), said && restButton(said, () => this.#showRest(step)), make("div", "chips", ...this.#chips(step)));
  }

  #reply(step) {
    const chips = this.#chips(step), said = step.texts.Reply;
    if (!said && !chips.length) return null;
    const speaker = make("small", "soft", isolated(step.facts.Agent ?? step.name));
    return make("div", "", this.#namesSpeakers && speaker, said && markdown(step.html), said && restButton(said, () => this.#showRest(step)), make("div", "chips", ...chips));
  }

  #ending(step) {
    if (QUIET_ENDINGS.includes(step.status)) return null;
    const { "Ended by": by, Code: code } = step.facts, why = step.texts["What to do"] ?? step.texts.Reason;
    return aside(ENDINGS[step.status] ?? `Ended: ${step.status}`,
      by ? " by " : code && " with ", isolated(by ?? code), why && ". ", why && isolated(why.text));
  }

  // A call, an answer that was judged, or a history that was brought in.
  #unfolding(step) {
    const summary = make("summary", "", make("b", "clip", isolated(step.name)), make("span", "gist soft clip", ...step.gist.map(isolated)),
      ...this.#chips(step), step.duration && make("span", "took", seconds(step.duration)));
    const delegates = step.below.filter((each) => each.kind === "invocation").flatMap((delegate) =>
      [make("h3", "caption", "Delegate ", isolated(delegate.name)), ...this.#turns([...delegate.below, delegate])]);
    const because = becauseOf(step.causes, (id, label) => stepLink(this.#session, id, label));
    return make("details", "did", summary, make("div", "inner", because, ...textsOf(step, () => this.#showRest(step)), ...delegates));
  }
}
