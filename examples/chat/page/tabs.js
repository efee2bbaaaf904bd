// One of a visitor's tabs reads the running answer, and tells the others. A browser has only
// six connections to a server on HTTP/1.1, so they cannot each hold a stream open.

const channel = new BroadcastChannel("chat");

/** A tab that reads says so this often. One that has been quiet for four times as long is closed or suspended. */
const beat = 500;

/** If two tabs read, the one that was opened later leaves off. */
const openedAt = performance.timeOrigin;
let reading;
let heardAt = -Infinity;

export function tell(news) {
  channel.postMessage({ ...news, reader: reading && openedAt });
}

export function onNews(listener) {
  channel.addEventListener("message", ({ data }) => listener(data));
}

export function anotherTabReads() {
  return performance.now() - heardAt < 4 * beat;
}

/** Calls `read` as the tab that reads. Its signal aborts if another takes that over. */
export async function whileReading(read) {
  reading = new AbortController();
  const beating = setInterval(tell, beat);
  try {
    await read(reading.signal);
  } finally {
    clearInterval(beating);
    const { aborted } = reading.signal;
    reading = undefined;
    if (!aborted) tell({ finished: true });
  }
}

onNews(({ reader, finished }) => {
  if (finished) heardAt = -Infinity;
  if (reader) heardAt = performance.now();
  if (reader < openedAt) reading?.abort();
});
