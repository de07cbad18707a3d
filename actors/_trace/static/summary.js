// The cards above a trace's steps: what waits, who decided what, and where the time and the money went.

const SHARES = { model: "Models", tool: "Tools", question: "Awaiting answers", invocation: "Hooks and other" };
const unfoldedCards = new Set();

function showSummary(trace, totals) {
  showWaiting(trace);
  showDeciders(trace);
  showShares(trace, totals.shares);
  showModels(trace, totals.models);
}

// A card has room for `most` lines. It says how many more it has, and shows them when asked.
function showLines(id, most, lines, otherwise) {
  const all = unfoldedCards.has(id) || lines.length <= most;
  const toggle = button("link", () => {
    if (!unfoldedCards.delete(id)) unfoldedCards.add(id);
    showLines(id, most, lines);
  }, all ? "Show fewer" : `Show ${number(lines.length - most)} more`);
  const shown = lines.slice(0, all ? Infinity : most).map((line) => line());
  patch($(id), ...shown, lines.length > most && keyed("toggle", toggle), !lines.length && make("p", "soft", otherwise));
}

function showWaiting(trace) {
  const waiting = trace.steps.filter((step) => step.status === "waiting");
  $("waiting").hidden = !waiting.length;
  showLines("waiting", 2, waiting.map((step) => () => keyed(step.id, button("", () => trace.reveal(step.id),
    chip({ tone: "pending", label: "Waiting" }),
    make("span", "", make("b", "", isolated(step.facts["Asked by"])), " asks about ", make("b", "", isolated(step.above.name))),
    make("bdi", "why clip", step.texts.Question?.text ?? step.name),
    make("span", "since", `since ${moment(step.start)}`)))));
}

function showDeciders(trace) {
  const keyOf = ({ tone, label, who }) => `${tone} ${label} by ${who}`;
  const decisionsOf = (step) => distinct(step.chips.filter((each) => each.who && !each.echo));
  const decisions = trace.steps.flatMap((step) => decisionsOf(step).map((each) => ({ ...each, step })));
  const rank = ([, [first]]) => Object.keys(SIGNS).indexOf(first.tone);
  const lines = [...Map.groupBy(decisions, keyOf)].sort((a, b) => rank(a) - rank(b)).map(([key, group]) => () => {
    const { tone, label, who } = group[0];
    const test = (step) => decisionsOf(step).some((each) => keyOf(each) === key);
    const subjects = new Set(group.map(({ step }) => (step.kind === "question" ? step.above : step).name));
    return trace.filterButton({ key, test, whole: true }, chip({ tone, label: `${number(group.length)} ${label}` }),
      make("b", "clip", isolated(who)), make("span", "soft clip", [...subjects].join(", ")));
  });
  showLines("deciders", 4, lines, "No subscriber blocked, rewrote or asked anything.");
}

function showShares(trace, shares) {
  const total = sum(Object.values(shares)) || 1;
  patch($("shares"), ...Object.keys(SHARES).map((kind) => {
    const part = make("span", kind);
    part.style.flex = `${100 * shares[kind] / total} 0 ${shares[kind] ? 2 : 0}px`;
    return part;
  }));
  patch($("legend"), ...Object.entries(SHARES).map(([kind, name]) =>
    make("div", kind, make("span", "dot"), make("span", "soft", name), make("b", "", shares[kind] ? seconds(shares[kind]) : "none"))));
  const delegates = (step) => step.below.some((child) => child.kind === "invocation");
  const slowest = trace.steps.filter((step) => step.duration && !delegates(step)).sort((a, b) => b.duration - a.duration);
  const worst = ["model", "tool"].flatMap((kind) => slowest.find((step) => step.kind === kind) ?? []);
  patch($("slowest"), make("span", "soft", worst.length && "Slowest"), ...worst.map((step) =>
    button("", () => trace.reveal(step.id), make("span", "clip", isolated(step.name)), make("b", "", seconds(step.duration)))));
}

function showModels(trace, models) {
  showLines("models", 2, models.map(({ name, calls, tokens, cost }) => () => {
    const test = (step) => step.kind === "model" && (step.facts["Served by"] ?? step.name) === name;
    return trace.filterButton({ key: `model ${name}`, test, whole: true }, make("span", "clip", isolated(name)), make("b", "", cost),
      make("span", "soft", `${counted(calls, "call")}, ${counted(tokens, "token")}`));
  }), "No model was called.");
}
