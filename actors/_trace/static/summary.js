// The cards above a trace's steps: what waits, who decided what, and where the time and the money went.

const SHARES = { model: "Models", tool: "Tools", question: "Awaiting answers", invocation: "Hooks and other" };

function showSummary(trace, totals) {
  showWaiting(trace);
  showDeciders(trace);
  showShares(trace, totals.shares);
  showModels(trace, totals.models);
}

function showWaiting(trace) {
  const waiting = trace.steps.filter((step) => step.status === "waiting");
  $("waiting").hidden = !waiting.length;
  $("waiting").replaceChildren(...waiting.map((step) => button("", () => trace.reveal(step),
    chip("asked", "Waiting"),
    make("span", "", make("b", "", isolated(step.facts["Asked by"])), " asks about ", make("b", "", isolated(step.above.name))),
    isolated((step.texts.Question ?? step.name).slice(0, 200)),
    make("span", "since", `since ${moment(step.start)}`))));
}

function showDeciders(trace) {
  const groups = new Map(), rank = (group) => Object.keys(SIGNS).indexOf(toneOf(group.verdict));
  for (const step of trace.steps) {
    for (const { verdict, who } of step.marks.filter((mark) => mark.counts)) {
      const key = `${verdict} by ${who}`;
      if (!groups.has(key)) groups.set(key, { key, verdict, who, steps: new Set() });
      groups.get(key).steps.add(step);
    }
  }
  const buttons = [...groups.values()].sort((a, b) => rank(a) - rank(b)).map(({ key, verdict, who, steps }) => {
    const test = (step) => step.marks.some((mark) => mark.counts && mark.verdict === verdict && mark.who === who);
    const subjects = new Set([...steps].map((step) => (step.kind === "question" ? step.above : step).name));
    return trace.filterButton({ key, test, whole: true }, chip(verdict, `${number(steps.size)} ${verdict}`),
      make("b", "clip", isolated(who)), make("span", "soft clip", [...subjects].slice(0, 5).join(", ")));
  });
  $("deciders").replaceChildren(...buttons);
  if (!buttons.length) $("deciders").append(make("p", "soft", "No subscriber blocked, rewrote or asked anything."));
}

function showShares(trace, shares) {
  const total = sum(Object.values(shares)) || 1;
  $("shares").replaceChildren(...Object.keys(SHARES).map((kind) => {
    const part = make("span", kind);
    part.style.flex = `${100 * shares[kind] / total} 0 ${shares[kind] ? 2 : 0}px`;
    return part;
  }));
  $("legend").replaceChildren(...Object.entries(SHARES).map(([kind, name]) =>
    make("div", kind, make("span", "dot"), make("span", "soft", name), make("b", "", shares[kind] ? seconds(shares[kind]) : "none"))));
  const delegates = (step) => step.below.some((child) => child.kind === "invocation");
  const slowest = trace.steps.filter((step) => step.duration && !delegates(step)).sort((a, b) => b.duration - a.duration);
  const worst = ["model", "tool"].flatMap((kind) => slowest.find((step) => step.kind === kind) ?? []);
  $("slowest").replaceChildren(make("span", "soft", worst.length && "Slowest"), ...worst.map((step) =>
    button("", () => trace.reveal(step), make("span", "clip", isolated(step.name)), make("b", "", seconds(step.duration)))));
}

function showModels(trace, models) {
  $("models").replaceChildren(...models.map(({ name, calls, tokens, cost }) => {
    const test = (step) => step.kind === "model" && (step.facts["Served by"] ?? step.name) === name;
    return trace.filterButton({ key: `model ${name}`, test, whole: true }, make("span", "clip", isolated(name)), make("b", "", cost),
      make("span", "soft", `${counted(calls, "call")}, ${counted(tokens, "token")}`));
  }));
  if (!models.length) $("models").append(make("p", "soft", "No model was called."));
}
