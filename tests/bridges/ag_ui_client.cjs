// A front end on @ag-ui/client. It makes the runs that standard input lists, and prints what it was left with.
const { HttpAgent, buildResumeArray } = require("@ag-ui/client");
const { EventSchemas } = require("@ag-ui/core/schemas");

async function main(url, token) {
  const agent = new HttpAgent({ url, threadId: "thread-1", headers: { Authorization: `Bearer ${token}` } });
  const seen = [];
  for (const { prompt, answer } of JSON.parse(require("fs").readFileSync(0, "utf8"))) {
    const events = [], waiting = agent.pendingInterrupts;
    if (prompt) agent.addMessage({ id: `user-${seen.length}`, role: "user", content: prompt });
    const resume = answer && buildResumeArray(waiting, { [waiting[0].id]: answer });
    await agent.runAgent({ resume }, { onEvent: ({ event }) => void events.push(EventSchemas.parse(event)) });
    seen.push(events);
  }
  console.log(JSON.stringify({ runs: seen, messages: agent.messages }));
}

main(...process.argv.slice(2));
