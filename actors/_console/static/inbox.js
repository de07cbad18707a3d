// Every open question in the store. New ones join at the end, so that nothing moves under the pointer.

const CARDS_AT_A_TIME = 25;

class Inbox {
  element = $("inbox");
  #cards = new Map();
  #limit = CARDS_AT_A_TIME;

  constructor() {
    $("inbox-more").onclick = () => {
      this.#limit += CARDS_AT_A_TIME;
      link.watch();
    };
    $("inbox-clear").onclick = () => {
      this.open();
      this.take({});
      this.element.querySelector("h1").focus();
    };
  }

  open() {
    for (const [id, card] of this.#cards) {
      if (!card.open) {
        card.element.remove();
        this.#cards.delete(id);
      }
    }
  }

  request() {
    const shown = [...this.#cards.values()].filter((card) => card.open).map(({ data }) => [data.session, data.id]);
    return { type: "inbox", limit: this.#limit, shown };
  }

  take({ cards = [], more }) {
    for (const data of cards) {
      const key = JSON.stringify([data.session, data.id]);
      if (this.#cards.has(key)) {
        this.#cards.get(key).update(data);
      } else if (data.status === "waiting") {
        this.#cards.set(key, new Card(data, { inInbox: true }));
        $("questions").append(this.#cards.get(key).element);
      }
    }
    if (more !== undefined) say($("inbox-more"), more ? `Show more (${number(more)} left)` : null);
    $("inbox-empty").hidden = this.#cards.size > 0;
    $("inbox-clear").hidden = [...this.#cards.values()].every((card) => card.open);
  }

  get keys() {
    const cards = [...$("questions").children], at = cards.findIndex((card) => card.contains(document.activeElement));
    return { j: () => cards[at + 1]?.focus(), k: () => cards[at - 1]?.focus() };
  }
}
