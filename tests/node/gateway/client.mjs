// Drives the official client at each URL, and prints what it saw as JSON.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

async function visit(url) {
  const requestInit = { headers: { Authorization: `Bearer ${process.env.TOKEN}` } };
  const transport = new StreamableHTTPClientTransport(new URL(url), { requestInit });
  const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode: "auto" } });
  await client.connect(transport);
  const stop = new AbortController();
  const waiting = { signal: stop.signal, onprogress: () => stop.abort("after progress") };
  const message = (error) => error.message ?? error;
  const seen = {
    revision: client.getNegotiatedProtocolVersion(),
    session: Boolean(transport.sessionId),
    tools: (await client.listTools()).tools.map((tool) => tool.name),
    cancelled: await client.callTool({ name: "wait" }, waiting).catch(message),
    refused: await client.callTool({ name: "cancel_booking", arguments: { id: "1" } }).catch(message),
    echoed: (await client.callTool({ name: "echo", arguments: { text: "hi" } })).content[0].text,
  };
  await transport.terminateSession();
  await client.close();
  return seen;
}

console.log(JSON.stringify(await Promise.all(process.argv.slice(2).map(visit))));
