// A question, and the controls that answer it. Once it is closed the card says who closed it, and keeps its size:
// if it shrank, another card's Approve could slide under the pointer.

const OUTCOMES = {
  expired: "Nobody answered in time",
  unanswered: "Closed without an answer",
  gone: "Its session was deleted",
};
const TOO_LATE = "Someone else answered first. Yours was not used, and nothing ran twice. ";

class Card {
  element = Object.assign(make("article", "ask panel"), { tabIndex: -1 });
  data;
  #controls;
  #input; // The exact input, or its editor.
  #editors = null;
  #box; // For an answer that is typed.
  #problem = Object.assign(make("p", "alert blocked"), { role: "alert", hidden: true });
  #note = Object.assign(make("input", "field note"), { placeholder: "Add a note for the model", ariaLabel: "Note for the model", dir: "auto" });
  #cameTooLate = false;
  #tell; // Where it reports once it has left the page.

  constructor(data, { inInbox }) {
    this.inInbox = inInbox;
    this.update(data);
  }

  get open() {
    return this.data.status === "waiting";
  }

  update(data) {
    const unchanged = this.data && this.open && data.status === "waiting";
    this.data = { ...this.data, ...data };
    if (!unchanged) this.#draw(); // Otherwise it is left alone, with whatever its reader has typed.
  }

  // Its reader may have an answer under way, and must still hear if that came too late.
  leave(tell) {
    this.element.remove();
    this.#tell = tell;
    if (this.#cameTooLate) tell(TOO_LATE);
  }

  #draw() {
    const { about, session, asker, reason, name, since, expires_at, fields, held, context } = this.data;
    const height = this.element.offsetHeight;
    if (this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    const heading = make("h2", "", make("b", "", isolated(about)), this.inInbox && anchor(sessionAddress(session), isolated(session)),
      make("span", "soft", isolated(asker)));
    this.#input = make("dl", "", ...fields.flatMap((field) =>
      [make("dt", "", isolated(field.name)), make("dd", field.is_text ? "text" : "json", isolated(field.shown))]));
    const subject = [];
    if (fields.length) subject.push(make("h3", "caption", "Exact input"), this.#input);
    if (held) subject.push(make("h3", "caption", held.label), make("pre", "", held.text));
    const steps = context.map(({ kind, who, text }) => make("li", kind, make("b", "", isolated(who)), make("bdi", "soft", text)));
    this.#editors = null;
    this.#controls = make("fieldset");
    if (this.open) this.#drawControls(); else this.#drawOutcome();
    say(this.#problem);
    this.element.classList.toggle("closed", !this.open);
    this.element.style.minHeight = this.open ? "" : `${height}px`;
    this.element.ariaLabel = `${about} in ${session}`;
    this.element.replaceChildren(
      make("header", "", heading, make("p", "when", age(since), this.open && expires_at && this.#expiry()), make("p", "why", reason ?? name)),
      make("div", "facts", subject.length && make("div", "", ...subject),
        this.inInbox && steps.length && make("div", "", make("h3", "caption", "What led to it"), make("ol", "", ...steps))),
      this.#problem, this.#controls);
  }

  get #expired() {
    return this.data.expires_at !== null && this.data.expires_at <= link.now;
  }

  #expiry() {
    return ticking(Object.assign(make("span", "chip pending"), { title: moment(this.data.expires_at) }), (element) => {
      if (!this.#expired) {
        element.textContent = `Expires in ${roughly(this.data.expires_at - link.now)}`;
      } else if (element.textContent !== "Expired") {
        element.textContent = "Expired";
        element.classList.replace("pending", "blocked");
        this.#drawControls();
      }
    });
  }

  #drawControls() {
    const { form, editable, fields } = this.data;
    if (this.#expired) {
      const goOn = button("action", () => this.#send('{"type": "answers"}'), "Let the run go on");
      return this.#controls.replaceChildren(make("p", "soft note", "It can no longer be answered, and counts as refused."), goOn);
    }
    const answer = (className, label, json) => button(`action ${className}`, () => this.#answer(json), label);
    const controls = [this.#note];
    if (form.yes_no) controls.push(answer("danger", "Refuse", "false"));
    else controls.push(button("action danger", () => this.#send('{"type": "cancel"}'), "Stop the run"));
    if (editable && fields.length) controls.push(button("action", (event) => this.#toggleEditor(event.target), "Edit"));
    if (form.text || form.schema) controls.push(this.#writtenAnswer());
    for (const { shown, json } of form.choices) {
      controls.push(answer(form.yes_no ? "" : "primary", form.yes_no && shown === "always" ? "Always approve" : shown, json));
    }
    if (form.yes_no) controls.push(answer("primary", "Approve", "true"));
    this.#controls.replaceChildren(...controls);
    if (!form.yes_no && this.#box) this.#controls.prepend(this.#box);
  }

  // Its button. Where yes and no will also do, the box appears only when that is first pressed.
  #writtenAnswer() {
    const { schema, yes_no } = this.data.form, text = Object.assign(make("textarea", "field"), { dir: "auto" });
    this.#box = make("label", "written", schema ? `Your answer, as JSON that fits ${schema}` : "Your answer", text);
    return button(yes_no ? "action" : "action primary", () => {
      if (!this.#box.isConnected) this.#controls.prepend(this.#box);
      if (!text.value.trim()) return text.focus();
      if (!schema) return this.#answer(JSON.stringify(text.value));
      if (this.#isJson(text, "The answer")) this.#answer(text.value);
    }, "Answer");
  }

  #toggleEditor(toggle) {
    say(this.#problem);
    if (this.#editors) {
      this.#editors.element.replaceWith(this.#input);
      this.#editors = null;
      toggle.textContent = "Edit";
      return;
    }
    const boxes = this.data.fields.map((field) => {
      const box = Object.assign(make("textarea", "field"), { ariaLabel: field.name, rows: 1, spellcheck: false });
      box.value = field.is_text ? JSON.parse(field.json) : field.json;
      return { field, box, untouched: box.value }; // Read back, since a box changes line ends.
    });
    const element = make("dl", "", ...boxes.flatMap(({ field, box }) => [make("dt", "", isolated(field.name)), make("dd", "", box)]));
    this.#editors = { element, boxes };
    this.#input.replaceWith(element);
    toggle.textContent = "Undo edit";
    boxes[0].box.focus();
  }

  #isJson(box, name) {
    try {
      JSON.parse(box.value);
      return true;
    } catch (error) {
      say(this.#problem, `${name} is not JSON: ${error.message}`);
      box.focus();
      return false;
    }
  }

  // Commands are put together as text: through JavaScript's numbers, a long id would lose its last digits.
  #answer(json) {
    const keyed = (value) => `{${JSON.stringify(this.data.id)}: ${value}}`;
    const parts = ['"type": "answers"', `"answers": ${keyed(json)}`];
    if (this.#note.value.trim()) parts.push(`"notes": ${keyed(JSON.stringify(this.#note.value))}`);
    if (this.#editors && json !== "false") {
      const { boxes } = this.#editors;
      if (!boxes.every(({ field, box }) => field.is_text || this.#isJson(box, field.name))) return;
      const members = boxes.map(({ field, box, untouched }) => {
        const edited = field.is_text ? JSON.stringify(box.value) : box.value;
        return `${JSON.stringify(field.key)}: ${box.value === untouched ? field.json : edited}`;
      });
      parts.push(`"inputs": ${keyed(`{${members.join(", ")}}`)}`);
    }
    this.#send(`{${parts.join(", ")}}`);
  }

  async #send(command) {
    say(this.#problem);
    this.#cameTooLate = false;
    this.element.focus({ preventScroll: true }); // A disabled button would drop the keyboard's place.
    this.#controls.disabled = true;
    const closing = await link.command(this.data.session, command);
    this.#cameTooLate = ["bad_answer", "busy"].includes(closing.code); // If the question turns out to be closed.
    if (this.#cameTooLate) this.#tell?.(TOO_LATE);
    if (!this.open) return this.#drawOutcome();
    this.#controls.disabled = false;
    say(this.#problem, closing.message);
  }

  #drawOutcome() {
    const { status, by, answer, edited, note } = this.data;
    let outcome = make("span", "chip other", OUTCOMES[status]);
    if (!OUTCOMES[status]) {
      outcome = chip(status, status[0].toUpperCase() + status.slice(1), edited && " with an edit", " by ", isolated(by ?? "someone"));
    }
    if (status === "answered" && answer) outcome.lastChild.append(": ", isolated(answer));
    outcome.classList.add("outcome");
    outcome.role = "status";
    const late = this.#cameTooLate && by && make("b", "", TOO_LATE);
    this.#controls.replaceChildren(make("p", "note", late, note && make("bdi", "soft", note)), outcome);
  }
}
