// Every open question in the store. New ones join at the end, so that nothing moves under the pointer.
// Its search and its length are in the address, so Back and a reload keep them.

const CARDS_AT_A_TIME = 25;

class Inbox {
  element = $("inbox");
  #cards = new Map();
  #search = "";
  #limit;

  constructor() {
    $("inbox-find").oninput = () => go({ search: $("inbox-find").value, limit: null });
    $("inbox-more").onclick = () => go({ limit: this.#limit + CARDS_AT_A_TIME });
    $("inbox-clear").onclick = () => {
      this.#clear((card) => !card.open);
      this.take({});
      this.element.querySelector("h1").focus();
    };
  }

  open(parameters, { arriving }) {
    const search = parameters.get("search") ?? "";
    if (search !== this.#search) this.#clear(() => true);
    if (arriving) this.#clear((card) => !card.open);
    $("inbox-find").value = this.#search = search;
    this.#limit = Math.max(parseInt(parameters.get("limit")) || 0, CARDS_AT_A_TIME);
  }

  #clear(test) {
    for (const [key, card] of this.#cards) {
      if (test(card)) {
        card.element.remove();
        this.#cards.delete(key);
      }
    }
  }

  request() {
    const shown = [...this.#cards.values()].map(({ data }) => [data.session, data.id]);
    return { type: "inbox", search: this.#search, limit: this.#limit, shown };
  }

  take({ cards = [], found, more }) {
    for (const data of cards) {
      const key = JSON.stringify([data.session, data.id]);
      if (this.#cards.has(key)) {
        this.#cards.get(key).update(data);
      } else if (data.holds_up) {
        this.#cards.set(key, new Card(data, { inInbox: true }));
        $("questions").append(this.#cards.get(key).element);
      }
    }
    if (found !== undefined) say($("inbox-count"), found ? `${counted(found, "question")} ${this.#search ? "found" : "waiting"}` : null);
    if (more !== undefined) say($("inbox-more"), more ? `Show more (${number(more)} left)` : null);
    $("inbox-empty").hidden = this.#cards.size > 0 || Boolean(this.#search);
    $("inbox-unmatched").hidden = this.#cards.size > 0 || !this.#search;
    $("inbox-clear").hidden = [...this.#cards.values()].every((card) => card.open);
  }

  get keys() {
    return { ...listKeys([...$("questions").children]), "/": () => $("inbox-find").focus() };
  }
}
