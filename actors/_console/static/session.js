// One session: its conversation with the prompt box, or its trace.

const HINTS = {
  running: "Send waits for this run to end. Steer cuts in at its next step.",
  paused: "Answer above, or steer to drop the question and send this instead.",
  crashed: "Go on with the run, or stop it, before the next prompt.",
};

class Session {
  element = $("session");
  #conversation = new Conversation();
  #id = null;
  #state; // The latest of each thing that the server has sent.
  #rows;
  #cards;
  #queued; // The elements of prompts that were sent and are not in the journal yet.

  constructor() {
    $("composer").onsubmit = (event) => {
      event.preventDefault();
      this.#prompt(false);
    };
    $("prompt").onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      const steers = event.ctrlKey || event.metaKey;
      if (steers || !$("send").hidden) this.#prompt(steers);
    };
    $("steer").onclick = () => this.#prompt(true);
    $("stop").onclick = () => this.#command({ type: "cancel", keep_text: true });
    $("go-on").onclick = () => this.#command({ type: "answers" });
  }

  open(parameters) {
    const id = parameters.get("id") ?? "", tracing = parameters.get("tab") === "trace";
    if (id !== this.#id) this.#reset(id);
    $("chat").hidden = tracing;
    $("tracing").hidden = !tracing;
    Object.assign($("to-conversation"), { href: sessionAddress(id), ariaCurrent: tracing ? null : "page" });
    Object.assign($("to-trace"), { href: sessionAddress(id, "trace"), ariaCurrent: tracing ? "page" : null });
  }

  #reset(id) {
    this.#id = id;
    this.#state = {};
    this.#rows = new Map();
    this.#cards = new Map();
    this.#queued = [];
    this.#conversation.forget();
    this.#conversation.showDraft(null);
    trace.forget();
    $("session-id").textContent = id;
    $("prompt").value = "";
    for (const part of ["asks", "queued", "session-status", "session-totals"]) $(part).replaceChildren();
    for (const part of ["composer-problem", "chat-empty", "stalled", "stop", "steer"]) $(part).hidden = true;
  }

  request() {
    return { type: "session", session: this.#id };
  }

  take(news) {
    const transcript = $("transcript"), atTheEnd = transcript.scrollHeight - transcript.scrollTop - transcript.clientHeight < 48;
    Object.assign(this.#state, news);
    for (const row of news.rows ?? []) {
      if (this.#isNewPrompt(row)) this.#queued.shift()?.remove();
      this.#rows.set(row.id, row);
    }
    if (news.rows || news.totals) this.#showSteps();
    if (news.cards) this.#showCards(news.cards);
    if (news.cards || news.status) this.#showStatus();
    this.#conversation.showDraft(this.#state.draft);
    if (atTheEnd) transcript.scrollTop = transcript.scrollHeight;
  }

  #isNewPrompt(row) {
    return row.name === "prompt" && row.kind === "prompt" && !this.#rows.has(row.id) && this.#rows.get(row.parent)?.parent === null;
  }

  #showSteps() {
    const rows = [...this.#rows.values()], { totals } = this.#state;
    const calls = rows.filter((row) => row.kind === "tool").length;
    $("session-totals").replaceChildren(...totalsOf({ "Tool calls": number(calls), Tokens: number(totals.tokens), Cost: totals.cost }));
    $("chat-empty").hidden = rows.length > 0 || this.#queued.length > 0;
    if ($("tracing").hidden) this.#conversation.show(linked(rows));
    else trace.show(rows, totals);
  }

  // A question that has closed leaves, since its call then says who answered.
  #showCards(cards) {
    const open = new Map(cards.map((data) => [data.id, this.#cards.get(data.id) ?? new Card(data, { inInbox: false })]));
    for (const [id, card] of this.#cards) {
      if (open.has(id)) continue;
      if (card.element.contains(document.activeElement)) $("transcript").focus();
      card.leave((message) => card.data.session === this.#id && say($("composer-problem"), message));
    }
    for (const [id, card] of open) if (!this.#cards.has(id)) $("asks").append(card.element);
    this.#cards = open;
  }

  #showStatus() {
    const { status, cards } = this.#state, unfinished = Object.hasOwn(HINTS, status);
    $("session-status").replaceChildren(statusChip(status));
    $("stop").hidden = !unfinished;
    $("steer").hidden = status !== "running" && status !== "paused";
    $("send").hidden = unfinished && status !== "running";
    $("composer-hint").textContent = unfinished ? HINTS[status] : "Enter sends. Shift+Enter starts a new line.";
    $("prompt").placeholder = unfinished ? "Correct the agent…" : "Write to the agent…";
    $("stalled").hidden = status !== "crashed" && (status !== "paused" || cards.length > 0);
    $("stalled-why").textContent = status === "crashed" ? "The process that ran this has died." : "The run is paused, with no question left open.";
  }

  async #prompt(steer) {
    const text = $("prompt").value, id = this.#id;
    $("prompt").focus();
    if (!text.trim()) return;
    const bubble = make("div", "said", make("small", "", steer ? "steering" : "waiting its turn"), make("p", "", text));
    $("prompt").value = "";
    $("chat-empty").hidden = true;
    if (steer) this.#queued.unshift(bubble); else this.#queued.push(bubble);
    $("queued").replaceChildren(...this.#queued);
    $("transcript").scrollTop = $("transcript").scrollHeight;
    const closing = await this.#command({ type: "prompt", text, steer });
    if (id !== this.#id || !this.#queued.includes(bubble)) return;
    const neverRan = closing.message || closing.stop_reason === "cancelled";
    if (neverRan && !$("prompt").value) $("prompt").value = text;
    this.#queued.splice(this.#queued.indexOf(bubble), 1);
    bubble.remove();
  }

  async #command(command) {
    const id = this.#id;
    say($("composer-problem"));
    const closing = await link.command(id, JSON.stringify(command));
    if (id === this.#id && closing.code !== "lost") say($("composer-problem"), closing.message);
    return closing;
  }

  get keys() {
    return $("chat").hidden ? {} : { "/": () => $("prompt").focus() };
  }
}
