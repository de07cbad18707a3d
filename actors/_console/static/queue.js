// A session's prompts that have not begun. The queue is the server's, so every tab shows the same one.
// A server that restarts loses it. So a tab also keeps each prompt that it sent, until it knows what became of that.

const PLACES = { sending: "sending", waiting: "waiting its turn", steering: "steering" };
const UNKNOWN_TO_SERVER = "The server does not have this prompt: it restarted, or the connection dropped. Unless it is above, it has not run.";

class Queue {
  #session;
  #tell;
  #listed = null; // The server's queue, once it is known.
  #onTheirWay = new Set(); // The ids of the prompts whose commands have yet to end, on this connection.

  constructor(session, tell) {
    this.#session = session;
    this.#tell = tell;
  }

  get #kept() {
    return recall("sent", this.#session) ?? [];
  }

  #forget(test) {
    remember(this.#kept.filter((prompt) => !test(prompt)), "sent", this.#session);
  }

  async send({ text, steer, id = randomName(8) }) {
    const keep = (problem) => remember([...this.#kept.filter((each) => each.id !== id), { id, text, sent: link.now, problem }], "sent", this.#session);
    keep();
    this.#onTheirWay.add(id);
    this.#draw();
    const { problem, lost } = await link.command(this.#session, JSON.stringify({ type: "prompt", id, text, steer }));
    this.#onTheirWay.delete(id);
    if (!problem) this.#forget((prompt) => prompt.id === id);
    else if (!lost) keep(problem);
    this.#draw();
  }

  // `rows` are the steps that are new or have changed.
  take(listed = this.#listed, rows = []) {
    this.#listed = listed;
    const stateOf = ({ id }) => listed.find((each) => each.id === id)?.state;
    const hasRun = ({ text, sent }) => rows.some((row) => row.start > sent - 1 && row.texts.Prompt?.text && text.startsWith(row.texts.Prompt.text));
    this.#forget((prompt) => stateOf(prompt) ? stateOf(prompt) === "begun" : hasRun(prompt));
    this.#draw();
  }

  async #takeBack({ id, text }) {
    const isListed = this.#listed.some((each) => each.id === id);
    const { problem } = isListed ? await link.ask({ type: "take_back", session: this.#session, prompt: id }) : {};
    this.#tell(problem);
    if (problem) return;
    this.#forget((prompt) => prompt.id === id);
    setDraft($("prompt"), [$("prompt").value, text].filter(Boolean).join("\n\n"));
    $("prompt").focus();
    this.#draw();
  }

  #draw() {
    if (!this.#listed || $("session-id").textContent !== this.#session) return;
    const own = this.#kept.filter(({ id }) => !this.#listed.some((each) => each.id === id)).map((prompt) =>
      this.#onTheirWay.has(prompt.id) ? { ...prompt, state: "sending" } : { ...prompt, problem: prompt.problem ?? UNKNOWN_TO_SERVER });
    patch($("queued"), ...[...this.#listed, ...own].filter(({ state }) => state !== "begun").map((prompt) => this.#bubble(prompt)));
  }

  #bubble(prompt) {
    const { id, by, state, text, shown = text, problem } = prompt;
    return keyed(id, make("div", "said",
      make("small", "", by && isolated(by), by && " · ", problem ? "not sent" : PLACES[state]),
      make("p", "", shown),
      problem && make("small", "problem", problem),
      make("div", "ways",
        problem && button("link", () => this.send({ id, text }), "Send again"),
        (problem || state === "waiting") && keyed("back", button("link", () => this.#takeBack(prompt), "Take back")))));
  }
}
