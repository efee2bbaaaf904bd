// A graph that streams a few words, and can kill its server halfway.
import { setTimeout as sleep } from "node:timers/promises";
import { Annotation, START, StateGraph } from "@langchain/langgraph";

const State = Annotation.Root({ words: Annotation(), die: Annotation() });

async function speak({ words, die }, { writer }) {
  for (const word of words) {
    writer(word);
    await sleep(20);
    if (die) {
      await sleep(1000); // lets the word reach the socket
      process.kill(process.pid, "SIGKILL");
    }
  }
  return {};
}

export const graph = new StateGraph(State).addNode("speak", speak).addEdge(START, "speak").compile();
