-- The tables of Stitch's relay, version 1.

-- Its one row has the version of the tables.
CREATE TABLE stitch_schema (
    version integer PRIMARY KEY,
    -- Any role may listen on any channel, and a stream's id is a secret. So the name is one too.
    channel text NOT NULL DEFAULT 'stitch_' || replace(gen_random_uuid()::text, '-', '')
);
INSERT INTO stitch_schema (version) VALUES (1);

-- A row for each run. No index has a column that a renewal changes, which keeps renewals cheap.
CREATE TABLE stitch_streams (
    number         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id             text COLLATE "C" NOT NULL,
    token          text NOT NULL,                            -- tells apart the runs that have had one id
    format         integer NOT NULL DEFAULT 1,               -- positions count events (1) or bytes (2)
    owner          text COLLATE "C" NOT NULL,                -- this and the next three are digests
    request        text NOT NULL,
    key            text COLLATE "C",
    name           text COLLATE "C",
    bare           boolean NOT NULL,                         -- readers get the events and nothing else
    grace          boolean NOT NULL,                         -- a stop does not end the lease
    header         bytea,                                    -- JSON, once the run is a stream
    trailer        bytea,                                    -- text that follows the last event
    stopped        boolean NOT NULL DEFAULT false,
    finished       boolean NOT NULL DEFAULT false,
    complete       boolean NOT NULL DEFAULT false,
    gone           boolean NOT NULL DEFAULT false,           -- its id is free, and it waits to be deleted
    resumes        bigint NOT NULL DEFAULT 0,                -- above its 24 bits: 1 + the length of a complete stream, or 0
    opened_at      timestamptz,
    read_at        timestamptz NOT NULL DEFAULT now(),       -- when it last had a reader
    followed_until timestamptz NOT NULL DEFAULT '-infinity', -- until then, each change sends a notification
    running_until  timestamptz NOT NULL,                     -- the lease
    named_until    timestamptz NOT NULL,
    kept_until     timestamptz NOT NULL,
    sweep_at       timestamptz NOT NULL                      -- when to see whether it can be deleted
) WITH (fillfactor = 70);
CREATE UNIQUE INDEX ON stitch_streams (id) WHERE NOT gone;
CREATE UNIQUE INDEX ON stitch_streams (key) WHERE key IS NOT NULL;
CREATE INDEX ON stitch_streams (name) WHERE name IS NOT NULL;
CREATE INDEX ON stitch_streams (owner) WHERE NOT finished;
CREATE INDEX ON stitch_streams (sweep_at);

-- A row for the entries of a stream that were stored together. It is never updated.
CREATE TABLE stitch_chunks (
    stream   bigint NOT NULL,  -- the number of its row above
    position bigint NOT NULL,  -- the stream's, after these entries
    size     integer NOT NULL, -- the bytes of their data
    entries  bytea NOT NULL,   -- for each: its position and its length as zigzag varints, then its data
    PRIMARY KEY (stream, position)
);
-- Chunks live for minutes, so compressing them would cost more than it saves.
ALTER TABLE stitch_chunks ALTER entries SET STORAGE EXTERNAL;

-- Cutting empty pages off a table locks it, which would hold up every stream.
ALTER TABLE stitch_streams SET (vacuum_truncate = false);
ALTER TABLE stitch_chunks SET (vacuum_truncate = false);
