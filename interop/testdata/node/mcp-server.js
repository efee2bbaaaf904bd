// Runs the TypeScript SDK's MCP server, with an event store, on a loopback port.
import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { InMemoryEventStore } from "@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

const sessions = new Map();

async function newSession() {
  const server = new McpServer({ name: "server", version: "1" });
  let runs = 0;
  server.registerTool("work", {}, async ({ sendNotification }) => {
    runs++;
    for (const progress of [1, 2, 3]) {
      await sendNotification({ method: "notifications/progress", params: { progressToken: "p", progress } });
      await sleep(20);
    }
    return { content: [{ type: "text", text: `run ${runs}` }] };
  });
  server.registerTool("die", {}, async () => {
    await sleep(1000); // lets the priming event reach the socket
    process.kill(process.pid, "SIGKILL");
  });
  const transport = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    eventStore: new InMemoryEventStore(),
    onsessioninitialized: (id) => sessions.set(id, transport),
  });
  await server.connect(transport);
  return transport;
}

createServer(async (request, response) => {
  const transport = sessions.get(request.headers["mcp-session-id"]) ?? (await newSession());
  await transport.handleRequest(request, response);
}).listen(Number(process.argv[2]), "127.0.0.1");
