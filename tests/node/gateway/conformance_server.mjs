// The tools, resources and prompts that the conformance suite asks for, on the official SDK.
import { randomUUID } from "node:crypto";
import { InMemoryEventStore } from "@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import * as mcp from "@modelcontextprotocol/sdk/types.js";

const text = (text) => ({ type: "text", text });
const image = { type: "image", mimeType: "image/png", data: "AAAA" };
const contents = (uri) =>
  uri.endsWith("binary")
    ? { uri, mimeType: "image/png", blob: "AAAA" }
    : { uri, mimeType: "text/plain", text: `This is ${uri}` };
const embedded = { type: "resource", resource: contents("test://embedded-resource") };
const pause = () => new Promise((resolve) => setTimeout(resolve, 50)); // as the suite prescribes

const thrice = (method, params) => async (extra) => {
  for (const step of [0, 50, 100]) {
    await extra.sendNotification({ method, params: params(step, extra) });
    await pause();
  }
  return [text("done")];
};
const ask = (method, params, schema) => async (extra) => [
  text(JSON.stringify(await extra.sendRequest({ method, params }, schema))),
];
const elicit = (properties) =>
  ask(
    "elicitation/create",
    { message: "Fill in", requestedSchema: { type: "object", properties } },
    mcp.ElicitResultSchema,
  );
const titled = [{ const: "value1", title: "One" }];
const plain = { type: "string", enum: ["option1", "option2"] };

const tools = {
  test_simple_text: () => [text("plain")],
  test_image_content: () => [image],
  test_audio_content: () => [{ type: "audio", mimeType: "audio/wav", data: "AAAA" }],
  test_embedded_resource: () => [embedded],
  test_multiple_content_types: () => [text("plain"), image, embedded],
  test_error_handling: () => [text("it failed")],
  test_tool_with_logging: thrice("notifications/message", (data) => ({ level: "info", data })),
  test_tool_with_progress: thrice("notifications/progress", (progress, { _meta }) => ({
    progressToken: _meta.progressToken,
    progress,
    total: 100,
  })),
  test_sampling: ask(
    "sampling/createMessage",
    { messages: [{ role: "user", content: text("Speak") }], maxTokens: 100 },
    mcp.CreateMessageResultSchema,
  ),
  test_elicitation: elicit({ username: { type: "string" }, email: { type: "string" } }),
  test_elicitation_sep1034_defaults: elicit({
    name: { type: "string", default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true },
  }),
  test_elicitation_sep1330_enums: elicit({
    untitledSingle: plain,
    titledSingle: { type: "string", oneOf: titled },
    legacyEnum: { ...plain, enumNames: ["One", "Two"] },
    untitledMulti: { type: "array", items: plain },
    titledMulti: { type: "array", items: { anyOf: titled } },
  }),
  test_reconnection: async (extra) => {
    extra.closeSSEStream?.();
    await pause();
    return [text("resumed")];
  },
  json_schema_2020_12_tool: () => [text("done")],
};
const inputSchema = (name) =>
  name.startsWith("json_schema")
    ? {
        $schema: "https://json-schema.org/draft/2020-12/schema",
        type: "object",
        $defs: { address: { type: "object" } },
        properties: { address: { $ref: "#/$defs/address" } },
        additionalProperties: false,
      }
    : { type: "object" };
const prompts = {
  test_simple_prompt: () => text("plain"),
  test_prompt_with_arguments: (given) => text(Object.values(given).join(" ")),
  test_prompt_with_embedded_resource: () => embedded,
  test_prompt_with_image: () => image,
};
const described = (name) => ({ name, description: name });

function newServer() {
  const capabilities = {
    tools: {},
    prompts: {},
    resources: { subscribe: true },
    logging: {},
    completions: {},
  };
  const server = new Server({ name: "conformance", version: "1" }, { capabilities });
  const on = (schema, handle) =>
    server.setRequestHandler(schema, ({ params }, extra) => handle(params, extra));
  on(mcp.ListToolsRequestSchema, () => ({
    tools: Object.keys(tools).map((name) => ({ ...described(name), inputSchema: inputSchema(name) })),
  }));
  on(mcp.CallToolRequestSchema, async ({ name }, extra) => ({
    content: await tools[name](extra),
    isError: name === "test_error_handling",
  }));
  on(mcp.ListResourcesRequestSchema, () => ({
    resources: [{ ...described("text"), uri: "test://static-text" }],
  }));
  on(mcp.ReadResourceRequestSchema, ({ uri }) => ({ contents: [contents(uri)] }));
  on(mcp.SubscribeRequestSchema, () => ({}));
  on(mcp.UnsubscribeRequestSchema, () => ({}));
  on(mcp.ListPromptsRequestSchema, () => ({ prompts: Object.keys(prompts).map(described) }));
  on(mcp.GetPromptRequestSchema, (params) => ({
    messages: [{ role: "user", content: prompts[params.name](params.arguments) }],
  }));
  on(mcp.CompleteRequestSchema, () => ({ completion: { values: [] } }));
  return server;
}

const sessions = new Map();
const app = createMcpExpressApp();
app.all("/mcp", async (request, response) => {
  let transport = sessions.get(request.headers["mcp-session-id"]);
  if (!transport) {
    transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
      eventStore: new InMemoryEventStore(),
      retryInterval: 10,
    });
    await newServer().connect(transport);
  }
  await transport.handleRequest(request, response, request.body);
});
app.listen(process.env.PORT, "127.0.0.1");
