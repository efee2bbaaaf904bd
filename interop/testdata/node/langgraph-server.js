// Runs LangGraph's own server on a loopback port, with its files in a given directory.
import { fileURLToPath } from "node:url";
import { startServer } from "@langchain/langgraph-api/server";

const [port, cwd] = process.argv.slice(2);
const graph = fileURLToPath(new URL("langgraph-graph.js", import.meta.url));
await startServer({ host: "127.0.0.1", port: Number(port), cwd, nWorkers: 2, graphs: { speaker: `${graph}:graph` } });
