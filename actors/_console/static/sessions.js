// The list of sessions. Its search, filter and page are in the address, so Back and a reload keep them.

const ONLY = { all: "All", paused: "Paused", running: "Running", crashed: "Crashed" };
const STATUS_TONES = { done: "approved", paused: "pending", running: "running", crashed: "blocked", error: "blocked", damaged: "blocked" };

const statusChip = (status) => make("span", `chip status ${STATUS_TONES[status] ?? "other"}`, status);

class Sessions {
  element = $("sessions");
  #wanted;

  constructor() {
    $("find").oninput = () => this.#change({ search: $("find").value, page: 1 });
    $("only").append(...Object.entries(ONLY).map(([only, label]) =>
      Object.assign(button("", () => this.#change({ only, page: 1 }), label), { value: only })));
  }

  open(parameters) {
    const only = parameters.get("only"), page = parseInt(parameters.get("page"));
    this.#wanted = { search: parameters.get("search") ?? "", only: Object.hasOwn(ONLY, only) ? only : "all", page: page > 0 ? page : 1 };
    $("find").value = this.#wanted.search;
  }

  #change(changes) {
    Object.assign(this.#wanted, changes);
    history.replaceState(null, "", `#/sessions?${new URLSearchParams(this.#wanted)}`);
    this.element.scrollTop = 0;
    link.watch();
  }

  request() {
    return { type: "sessions", ...this.#wanted };
  }

  take({ listing: { rows, total, page, pages } }) {
    const { search, only } = this.#wanted, narrowed = search || only !== "all";
    const focused = $("listing").querySelector(":focus")?.hash;
    for (const choice of $("only").children) choice.ariaPressed = choice.value === only;
    $("sessions-count").textContent = `${number(total)} ${narrowed ? "found" : "in the store"}`;
    $("listing").replaceChildren(...rows.map((row) => this.#row(row)));
    this.#links.find((each) => each.hash === focused)?.focus();
    say($("listing-empty"), narrowed ? "No session matches." : "The store has no sessions yet.");
    $("listing-empty").hidden = total > 0;
    $("pager").hidden = pages === 1;
    $("page").textContent = `Page ${number(page)} of ${number(pages)}`;
    Object.assign($("newer"), { disabled: page === 1, onclick: () => this.#change({ page: page - 1 }) });
    Object.assign($("older"), { disabled: page === pages, onclick: () => this.#change({ page: page + 1 }) });
  }

  #row({ id, status, waits, tokens, cost, updated }) {
    const name = Object.assign(anchor(sessionAddress(id), isolated(id)), { title: id });
    const row = make("tr", "", make("td", "", name), make("td", "", statusChip(status)), make("td", "waits", isolated(waits.join(", "))),
      make("td", "tokens", number(tokens)), make("td", "spent", cost), make("td", "age", age(updated)));
    row.onclick = (event) => event.target.closest("a") || name.click();
    return row;
  }

  get #links() {
    return [...$("listing").querySelectorAll("a")];
  }

  get keys() {
    const links = this.#links, at = links.indexOf(document.activeElement);
    return { j: () => links[at + 1]?.focus(), k: () => links[at - 1]?.focus(), "/": () => $("find").focus() };
  }
}
