// A question, and the controls that answer it. Once it is closed the card says what became of it, and keeps its size:
// if it shrank, another card's Approve could slide under the pointer.

const WITH_NO_ANSWER = {
  expired: "Nobody answered in time",
  unanswered: "Closed without an answer",
  gone: "Its session was deleted",
};

class Card {
  element = Object.assign(make("article", "ask panel"), { tabIndex: -1 });
  data = {};
  note = Object.assign(make("input", "field note"), { placeholder: "Add a note for the model", ariaLabel: "Note for the model", dir: "auto" });
  #header = make("header");
  #input = make("div"); // The exact input, or its editor.
  #editors = null;
  #problem = Object.assign(make("p", "alert blocked"), { role: "alert", hidden: true });
  #controls = make("fieldset", "controls");
  #inInbox;
  #tell = (problem) => say(this.#problem, problem);

  constructor(data, { inInbox }) {
    this.#inInbox = inInbox;
    this.element.ariaLabel = `${data.about} in ${data.session}`;
    keepDraft(this.note, ["note", data.id]);
    this.update(data);
    this.element.append(this.#header, this.#facts(), this.#problem, this.#controls);
  }

  // Whether its run still waits for someone to act on it.
  get open() {
    return this.data.holds_up;
  }

  update(data) {
    const unchanged = this.open && data.holds_up && this.data.status === data.status, height = this.element.offsetHeight;
    this.data = { ...this.data, ...data };
    if (unchanged) return; // It keeps whatever its reader has typed.
    if (this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.element.classList.toggle("closed", !this.open);
    this.element.style.minHeight = `${height}px`;
    this.#drawHeader();
    this.#drawInput();
    this.#controls.disabled = false;
    if (!this.open) this.#controls.replaceChildren(...this.#outcome());
    else if (this.data.status === "expired") this.#controls.replaceChildren(...this.#wayOn());
    else this.#controls.replaceChildren(...this.#waysToAnswer());
  }

  // Its reader may have an answer under way, and must still hear if that came too late.
  leave(tell) {
    this.element.remove();
    this.#tell = tell;
    if (this.#problem.textContent) tell(this.#problem.textContent);
  }

  #drawHeader() {
    const { about, session, asker, reason, name, problem, causes, since, expires_at, status } = this.data;
    patch(this.#header,
      make("h2", "", make("b", "", isolated(about)), this.#inInbox && anchor(sessionAddress(session), isolated(session)), make("span", "soft", isolated(asker))),
      make("p", "when", clock("age", since), status === "waiting" && expires_at && clock("expiry", expires_at, "chip pending"),
        status === "expired" && make("span", "chip blocked", "Expired")),
      make("p", "why", reason ?? name),
      becauseOf(causes, (step, label) => stepLink(session, step, label)),
      problem && make("p", "alert pending", `The last answer was not accepted: ${problem}`));
  }

  #facts() {
    const { session, step, fields, held, context } = this.data;
    const subject = [
      ...fields.length ? [make("h3", "caption", "Exact input"), this.#input] : [],
      ...held ? [make("h3", "caption", held.label), make("pre", "", held.text)] : [],
    ];
    const steps = context.map(({ kind, who, text, rest }) => kind === "gap" ? make("li", kind, stepLink(session, step, text)) :
      make("li", kind, make("b", "", isolated(who)), make("bdi", "soft", text), rest && anchor(sessionAddress(session), ` … ${counted(rest, "more character")}`)));
    return make("div", "facts", subject.length && make("div", "", ...subject),
      this.#inInbox && steps.length && make("div", "", make("h3", "caption", "What led to it"), make("ol", "", ...steps)));
  }

  #drawInput({ editing } = {}) {
    const { id, fields } = this.data;
    this.#editors = editing ? fields.map((field) => editorOf(field, ["edit", id, field.key])) : null;
    this.#input.replaceChildren(make("dl", "", ...fields.flatMap((field, index) => [
      make("dt", "", isolated(field.name)),
      editing ? make("dd", "", this.#editors[index].box) : make("dd", field.is_text ? "text" : "json", isolated(field.shown)),
    ])));
  }

  #wayOn() {
    const goOn = button("action", () => this.#send('{"type": "answers"}'), "Let the run go on");
    return [make("p", "soft note", "It can no longer be answered, and counts as refused."), goOn];
  }

  // Any question can be refused. Only Approve carries an edit, so the other answers rest while one is open.
  #waysToAnswer() {
    const { id, schema, editable, fields, takes_note } = this.data, options = optionsOf(schema).filter((option) => option.type !== "null");
    const approvable = options.some((option) => option.type === "boolean"), tone = approvable ? "action" : "action primary";
    const written = options.filter((option) => option.type !== "boolean" && !option.enum);
    const control = written.length && controlFor({ anyOf: written }, { name: "Your answer", required: true, depth: 0, root: schema, key: ["answer", id] });
    const form = control && Object.assign(make("form", "written", control.element), { onsubmit: (event) => {
      event.preventDefault();
      this.#answer(control.read());
    } });
    const others = options.flatMap((option) => option.enum ?? []).map((value) =>
      button(tone, () => this.#answer(JSON.stringify(value)), approvable && value === "always" ? "Always approve" : wordFor(value)));
    if (form) others.push(button(tone, () => form.requestSubmit(), "Answer"));
    const setEditing = (editing) => {
      remember(editing, "edit", id);
      this.#drawInput({ editing });
      edit.textContent = editing ? "Undo edit" : "Edit";
      for (const other of others) other.disabled = editing;
    };
    const edit = button("action", () => {
      for (const { undo } of this.#editors ?? []) undo();
      setEditing(!this.#editors);
      this.#editors?.[0].box.focus();
    });
    setEditing(Boolean(recall("edit", id)));
    return [
      form,
      takes_note && this.note,
      !approvable && button("action danger", () => this.#send(stopCommand(this.note.value)), "Stop the run"),
      button("action danger", () => this.#answer("false"), "Refuse"),
      approvable && editable && fields.length && edit,
      ...others,
      approvable && button("action primary", () => this.#approve(), "Approve"),
    ].filter(Boolean);
  }

  #approve() {
    const wrong = this.#editors?.find(({ field, box }) => !field.is_text && jsonProblem(box.value));
    if (!wrong) return this.#answer("true", this.#editors && jsonObject(this.#editors.map(({ field, read }) => [field.key, read()])));
    say(this.#problem, `${wrong.field.name} is not JSON. ${jsonProblem(wrong.box.value)}`);
    wrong.box.focus();
  }

  #answer(json, input) {
    const note = this.note.value.trim() && JSON.stringify(this.note.value);
    const parts = Object.entries({ answers: json, inputs: input, notes: note }).filter(([, value]) => value);
    this.#send(jsonObject([["type", '"answers"'], ...parts.map(([name, value]) => [name, jsonObject([[this.data.id, value]])])]));
  }

  async #send(command) {
    say(this.#problem);
    this.element.focus({ preventScroll: true }); // A disabled button would drop the keyboard's place.
    this.#controls.disabled = true;
    const { problem, lost } = await link.command(this.data.session, command, [this.data.id]);
    this.#controls.disabled = false;
    if (problem && (this.open || !lost)) this.#tell(problem);
  }

  #outcome() {
    const { status, verdict, answer, note, then } = this.data;
    const outcome = Object.hasOwn(WITH_NO_ANSWER, status) ? chip({ tone: "other", label: WITH_NO_ANSWER[status] }) :
      chip({ ...verdict, label: `${verdict.label[0].toUpperCase()}${verdict.label.slice(1)} ${verdict.detail}`.trim() }, answer && ": ", answer && isolated(answer));
    const told = Object.assign(make("p", "chips outcome", outcome, ...distinct(then).map((each) => chip(each))), { role: "status" });
    return [make("p", "note", note && make("bdi", "soft", note)), told];
  }
}

// A box for one field of a call's input. What is left untouched goes back exactly as it came.
function editorOf(field, key) {
  const box = Object.assign(make("textarea", "field"), { ariaLabel: field.name, rows: 1, spellcheck: false });
  box.value = field.is_text ? JSON.parse(field.json) : field.json;
  const untouched = box.value; // Read back, since a box changes line ends.
  keepDraft(box, key);
  const edited = () => field.is_text ? JSON.stringify(box.value) : box.value;
  return { field, box, undo: () => setDraft(box, untouched), read: () => box.value === untouched ? field.json : edited() };
}

// A note that was typed before Stop is kept, as the reason.
const stopCommand = (note) => JSON.stringify({ type: "cancel", keep_text: true, reason: note.trim() || undefined });
