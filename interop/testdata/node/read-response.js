// Reads a background response with the openai package, and prints its text.
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2], apiKey: "key", maxRetries: 0 });
const stream = await client.responses.create({ model: "m", input: "hi", background: true, stream: true });
for await (const event of stream) {
  process.stdout.write(event.type === "response.completed" ? "." : (event.delta ?? ""));
}
