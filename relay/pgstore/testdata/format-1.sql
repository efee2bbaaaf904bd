-- Tables as a release made them, with what it stored. This never changes, and every later release must read it.
CREATE TABLE stitch_schema (
    version integer PRIMARY KEY,
    channel text NOT NULL DEFAULT 'stitch_' || replace(gen_random_uuid()::text, '-', '')
);
INSERT INTO stitch_schema (version) VALUES (1);
CREATE TABLE stitch_streams (
    number         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id             text COLLATE "C" NOT NULL,
    token          text NOT NULL,
    format         integer NOT NULL DEFAULT 1,
    owner          text COLLATE "C" NOT NULL,
    request        text NOT NULL,
    key            text COLLATE "C",
    name           text COLLATE "C",
    bare           boolean NOT NULL,
    grace          boolean NOT NULL,
    header         bytea,
    trailer        bytea,
    stopped        boolean NOT NULL DEFAULT false,
    finished       boolean NOT NULL DEFAULT false,
    complete       boolean NOT NULL DEFAULT false,
    gone           boolean NOT NULL DEFAULT false,
    resumes        bigint NOT NULL DEFAULT 0,
    opened_at      timestamptz,
    read_at        timestamptz NOT NULL DEFAULT now(),
    followed_until timestamptz NOT NULL DEFAULT '-infinity',
    running_until  timestamptz NOT NULL,
    named_until    timestamptz NOT NULL,
    kept_until     timestamptz NOT NULL,
    sweep_at       timestamptz NOT NULL
) WITH (fillfactor = 70);
CREATE UNIQUE INDEX ON stitch_streams (id) WHERE NOT gone;
CREATE UNIQUE INDEX ON stitch_streams (key) WHERE key IS NOT NULL;
CREATE INDEX ON stitch_streams (name) WHERE name IS NOT NULL;
CREATE INDEX ON stitch_streams (owner) WHERE NOT finished;
CREATE INDEX ON stitch_streams (sweep_at);
CREATE TABLE stitch_chunks (
    stream   bigint NOT NULL,
    position bigint NOT NULL,
    size     integer NOT NULL,
    entries  bytea NOT NULL,
    PRIMARY KEY (stream, position)
);
ALTER TABLE stitch_chunks ALTER entries SET STORAGE EXTERNAL;
ALTER TABLE stitch_streams SET (vacuum_truncate = false);
ALTER TABLE stitch_chunks SET (vacuum_truncate = false);

INSERT INTO stitch_streams (id, token, format, owner, request, key, name, bare, grace, header, trailer,
    stopped, finished, complete, opened_at, running_until, named_until, kept_until, sweep_at)
VALUES ('0123456789abcdef0123456789abcdef', 'EVENTS', 1,
    '4b463b37817ee3abc70a04c3aaa5e45af6f85b67791d4081c1563a37afe60815', '5fbf735e7ef9d875c4460d3ec714e5291e24e3b54d9593badec25c15e9b4a8e1',
    '443292b9d1299a2334923a4e0680ed5148e4a6e40f58aa699c6bb2b40548dd8e', '45d65e85965ce701a74329ddb18b2489274b5d7f05a13a9b0f0bfced96815592',
    false, true, '{"Content-Type":["text/event-stream"],"X-Model":["m"]}', 'a trailer',
    false, true, true, '2026-01-01', '-infinity', '-infinity', '2999-01-01', '2999-01-01'),
  ('fedcba9876543210fedcba9876543210', 'BYTES', 2,
    '4b463b37817ee3abc70a04c3aaa5e45af6f85b67791d4081c1563a37afe60815', '', NULL, NULL,
    true, false, '{"Content-Type":["application/x-ndjson"]}', NULL,
    true, true, false, '2026-01-01', '-infinity', '-infinity', '2999-01-01', '2999-01-01');
INSERT INTO stitch_chunks VALUES
    (1, 2, 38, '\x023a6576656e743a2064656c74610a646174613a20610a646174613a20620a0412646174613a2000ff0a'),
    (1, 3, 13, '\x061a646174613a205b444f4e455d0a'),
    (2, 89, 89, '\x12127b2261223a317d0d0ab201a00100ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff00ff');
