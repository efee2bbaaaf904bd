import OpenAI from "openai";
import { createFetch } from "stitch-fetch";

const baseURL = `http://${process.env.ADDR ?? "127.0.0.1:8080"}/v1`;
const client = new OpenAI({ baseURL, apiKey: "unused", fetch: createFetch({ relayed: true }) });

const messages = [{ role: "user", content: "Count" }];
for await (const chunk of await client.chat.completions.create({ model: "any", messages, stream: true })) {
  process.stdout.write(chunk.choices[0].delta.content);
}
