/** The arguments of the caller's fetch, and the fetch that sends them. */
export class Call {
  readonly #fetch: typeof fetch;
  readonly #input: RequestInfo | URL;
  readonly #request: Request | undefined;
  readonly #init: RequestInit | undefined;

  constructor(send: typeof fetch, input: RequestInfo | URL, init: RequestInit | undefined) {
    this.#fetch = send;
    this.#input = input;
    // Not instanceof, since a Request may come from another frame or library.
    this.#request = typeof input === "object" && "url" in input ? input : undefined;
    this.#init = init;
  }

  get method(): string {
    return (this.#init?.method ?? this.#request?.method ?? "GET").toUpperCase();
  }

  /** The absolute URL. A Request resolves a relative one as fetch does, and throws if it is malformed. */
  get url(): string {
    return this.#request?.url ?? new Request(this.#input).url;
  }

  get headers(): Record<string, string> {
    return Object.fromEntries(new Headers(this.#init?.headers ?? this.#request?.headers));
  }

  /** The signal that fetch itself would obey. A null in `init` overrides the Request's. */
  get signal(): AbortSignal | undefined {
    return this.#init?.signal === undefined ? this.#request?.signal : (this.#init.signal ?? undefined);
  }

  /** Sends the caller's request: as it is, or with other headers. */
  send(headers?: Record<string, string>): Promise<Response> {
    const send = this.#fetch; // a browser's fetch refuses to be called as a method
    return send(this.#input, headers ? this.#initWith({ headers }) : this.#init);
  }

  /** Sends another request, with the caller's credentials and settings. */
  sendTo(url: string, init: RequestInit): Promise<Response> {
    const send = this.#fetch;
    return send(url, this.#initWith(init));
  }

  #initWith(changes: RequestInit): RequestInit {
    return {
      referrerPolicy: this.#request?.referrerPolicy,
      ...this.#init,
      credentials: this.#init?.credentials ?? this.#request?.credentials,
      ...changes,
    };
  }
}
