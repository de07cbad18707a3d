// The list of sessions. Its search, filter and page are in the address, so Back and a reload keep them.

const ONLY = { "": "All", paused: "Paused", running: "Running", crashed: "Crashed", failed: "Failed" };
const STATUS_TONES = { done: "approved", paused: "pending", running: "running", crashed: "blocked", error: "blocked", damaged: "blocked" };

const statusChip = (status) => make("span", `chip status ${STATUS_TONES[status] ?? "other"}`, status);

class Sessions {
  element = $("sessions");
  #wanted;

  constructor() {
    $("find").oninput = () => go({ search: $("find").value, page: null });
    $("only").append(...Object.entries(ONLY).map(([only, label]) => keyed(only, button("", () => go({ only, page: null }), label))));
    for (const [id, step] of [["newer", -1], ["older", 1]]) {
      $(id).onclick = () => {
        this.element.scrollTop = 0;
        go({ page: this.#wanted.page + step });
      };
    }
  }

  open(parameters) {
    const only = parameters.get("only"), page = Math.max(parseInt(parameters.get("page")) || 1, 1);
    this.#wanted = { search: parameters.get("search") ?? "", only: only && Object.hasOwn(ONLY, only) ? only : null, page };
    $("find").value = this.#wanted.search;
    for (const choice of $("only").children) choice.ariaPressed = choice.dataset.key === (this.#wanted.only ?? "");
  }

  request() {
    return { type: "sessions", ...this.#wanted };
  }

  take({ listing: { rows, more } }) {
    const { search, only, page } = this.#wanted;
    patch($("listing"), ...rows.map((row) => this.#row(row)));
    say($("listing-empty"), rows.length ? null : search || only || page > 1 ? "No session matches." : "The store has no sessions yet.");
    $("pager").hidden = page === 1 && !more;
    $("page").textContent = `Page ${number(page)}`;
    $("newer").disabled = page === 1;
    $("older").disabled = !more;
  }

  #row({ id, status, waits, tokens, cost, updated, snippet }) {
    const name = Object.assign(make("a", "", isolated(id)), { href: sessionAddress(id), title: id });
    const row = make("tr", "",
      make("td", "", name, snippet && make("bdi", "snippet soft", ...highlighted(snippet, this.#wanted.search))),
      make("td", "state", statusChip(status)), make("td", "waits", isolated(waits.join(", "))),
      make("td", "tokens", number(tokens)), make("td", "spent", cost), make("td", "age", clock("age", updated)));
    row.onclick = (event) => event.target.closest("a") || event.currentTarget.querySelector("a").click();
    return keyed(id, row);
  }

  get keys() {
    return { ...listKeys([...$("listing").querySelectorAll("a")]), "/": () => $("find").focus() };
  }
}

// The pieces of a text, with each word of the search marked.
function highlighted(text, search) {
  const words = search.match(/[\p{L}\p{N}]+/gu);
  return words ? text.split(new RegExp(`(${words.join("|")})`, "iu")).map((piece, index) => index % 2 ? make("mark", "", piece) : piece) : [text];
}
