// One session: its conversation with the prompt box, or its trace.

const HINTS = {
  running: "Send waits for this run to end. Steer cuts in at its next step.",
  paused: "Answer above, or steer to drop the question and send this instead.",
  crashed: "Go on with the run, or stop it, before the next prompt.",
};

class Session {
  element = $("session");
  #id = null;
  #state; // The latest of each thing that the server has sent.
  #rows;
  #whole; // The ids of the steps whose long texts the reader has asked for.
  #cards;
  #conversation;
  #queue;
  #linkedStep; // The step that the address names, until it has been shown.

  constructor() {
    $("composer").onsubmit = (event) => {
      event.preventDefault();
      this.#prompt(false);
    };
    $("prompt").onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      $((event.ctrlKey || event.metaKey) && !$("steer").hidden ? "steer" : "send").click();
    };
    $("steer").onclick = () => this.#prompt(true);
    $("stop").onclick = () => this.#command(stopCommand([...this.#cards.values()].map((card) => card.note.value).join(" ")));
    $("go-on").onclick = () => this.#command('{"type": "answers"}');
    trace.showRest = (step) => this.#showRest(step);
  }

  open(parameters) {
    const id = parameters.get("id") ?? "", tracing = parameters.get("tab") === "trace";
    if (id !== this.#id) this.#reset(id);
    this.#linkedStep = parameters.get("step");
    $("chat").hidden = tracing;
    $("tracing").hidden = !tracing;
    Object.assign($("to-conversation"), { href: sessionAddress(id), ariaCurrent: tracing ? null : "page" });
    Object.assign($("to-trace"), { href: sessionAddress(id, { tab: "trace" }), ariaCurrent: tracing ? "page" : null });
  }

  #reset(id) {
    this.#id = id;
    this.#state = {};
    this.#rows = new Map();
    this.#whole = [];
    this.#cards = new Map();
    this.#conversation = new Conversation(id, (step) => this.#showRest(step));
    this.#queue = new Queue(id, this.#teller());
    trace.forget();
    $("session-id").textContent = id;
    keepDraft($("prompt"), ["draft", id], "");
    for (const part of ["turns", "draft", "asks", "queued", "session-status", "session-totals"]) $(part).replaceChildren();
    for (const part of ["composer-problem", "chat-empty", "earlier", "stalled", "stop", "steer"]) $(part).hidden = true;
  }

  // Shows a problem, unless the reader has gone on to another session by then.
  #teller(id = this.#id) {
    return (problem) => id === this.#id && say($("composer-problem"), problem);
  }

  request() {
    return { type: "session", session: this.#id, whole: this.#whole };
  }

  #showRest(step) {
    this.#whole.push(step.id);
    link.watch();
  }

  take(news) {
    const transcript = $("transcript"), atTheEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 48;
    const { draft } = Object.assign(this.#state, news);
    for (const row of news.rows ?? []) this.#rows.set(row.id, row);
    if (news.rows || news.progress) this.#showSteps();
    if (news.cards) this.#showCards(news.cards);
    if (news.cards || news.status) this.#showStatus();
    this.#queue.take(news.queue, news.rows);
    patch($("draft"), draft?.thinking && make("p", "thinking", draft.thinking), draft?.html && markdown(draft.html));
    $("chat-empty").hidden = this.#rows.size > 0 || $("queued").hasChildNodes();
    if (atTheEnd) transcript.scrollTop = transcript.scrollHeight;
  }

  #showSteps() {
    const rows = [...this.#rows.values()], { totals, progress } = this.#state;
    const calls = rows.filter((row) => row.kind === "tool").length;
    patch($("session-totals"), ...totalsOf({ "Tool calls": number(calls), Tokens: number(totals.tokens), Cost: totals.cost }));
    if ($("tracing").hidden) return this.#conversation.show(linked(rows), progress);
    trace.show(rows, totals);
    if (this.#linkedStep) trace.reveal(Number(this.#linkedStep));
    this.#linkedStep = null;
  }

  // A question that has closed leaves, since its call then says who answered.
  #showCards(cards) {
    for (const [id, card] of this.#cards) {
      if (cards.some((data) => data.id === id)) continue;
      if (card.element.contains(document.activeElement)) $("transcript").focus();
      card.leave(this.#teller());
      this.#cards.delete(id);
    }
    for (const data of cards) {
      if (this.#cards.has(data.id)) {
        this.#cards.get(data.id).update(data);
      } else {
        this.#cards.set(data.id, new Card(data, { inInbox: false }));
        $("asks").append(this.#cards.get(data.id).element);
      }
    }
  }

  // A button that does not apply keeps its place, so that a press meant for one never lands on another.
  #showStatus() {
    const { status, cards } = this.#state, unfinished = Object.hasOwn(HINTS, status);
    patch($("session-status"), statusChip(status));
    $("stop").hidden = $("steer").hidden = !unfinished;
    $("steer").disabled = status === "crashed";
    $("send").disabled = unfinished && status !== "running";
    $("composer-hint").textContent = unfinished ? HINTS[status] : "Enter sends. Shift+Enter starts a new line.";
    $("prompt").placeholder = unfinished ? "Correct the agent…" : "Write to the agent…";
    $("stalled").hidden = status !== "crashed" && (status !== "paused" || cards.length > 0);
    $("stalled-why").textContent = status === "crashed" ? "The process that ran this has died." : "The run is paused, with no question left open.";
  }

  #prompt(steer) {
    const text = $("prompt").value;
    $("prompt").focus();
    const problem = sizeProblem(JSON.stringify(text));
    say($("composer-problem"), problem);
    if (problem || !text.trim()) return;
    setDraft($("prompt"), "");
    this.#queue.send({ text, steer });
    $("transcript").scrollTop = $("transcript").scrollHeight;
  }

  // While the run is paused, a command is about the questions that its sender sees.
  async #command(command) {
    const tell = this.#teller();
    tell();
    const { problem, lost } = await link.command(this.#id, command, this.#state.status === "paused" ? [...this.#cards.keys()] : []);
    if (problem && !lost) tell(problem);
  }

  get keys() {
    return $("chat").hidden ? {} : { "/": () => $("prompt").focus() };
  }
}
