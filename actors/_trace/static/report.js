// The page of `hookbus trace --html`: one session, as it was when the page was written.

const report = JSON.parse($("data").textContent);
document.title = `${report.session} · hookbus trace`;
$("title").textContent = report.session;
trace.show(report.rows, report.totals);

const countOf = (kind) => number(trace.steps.filter((step) => step.kind === kind).length);
$("totals").append(...totalsOf({
  Status: report.status,
  Time: seconds(sum(Object.values(report.totals.shares))),
  "Model calls": countOf("model"),
  "Tool calls": countOf("tool"),
  Tokens: number(report.totals.tokens),
  Cost: report.totals.cost,
}));
