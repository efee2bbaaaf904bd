-- Ends runs. Returns for each, unless its row is locked: whether it was found, whether a stream is left,
-- whether that is complete or was stopped, its position, and how often it was resumed.
WITH item AS (
    SELECT item.*, s.number, coalesce(reached, 0) AS reached
    FROM unnest($1::text[], $2::text[], $3::boolean[], $4::boolean[], $5::boolean[], $6::boolean[], $7::bigint[], $8::bytea[], $9::interval[])
        WITH ORDINALITY AS item (id, token, opened, complete, stopped, undo, position, trailer, keep, n)
    LEFT JOIN LATERAL (SELECT number FROM stitch_streams WHERE id = item.id AND NOT gone AND token = item.token AND kept_until > now() LIMIT 1) s ON true
    LEFT JOIN LATERAL (SELECT max(position) AS reached FROM stitch_chunks WHERE stream = s.number) c ON true
), ended AS (
    UPDATE stitch_streams s SET
        finished = true,
        running_until = '-infinity',
        complete = s.complete OR (whole AND item.complete),
        resumes = resumes + CASE WHEN whole AND item.complete THEN (reached + 1) << 24 ELSE 0 END, -- see schema.sql
        trailer = CASE WHEN whole THEN item.trailer ELSE s.trailer END,
        stopped = s.stopped OR item.stopped,
        header = CASE WHEN opened THEN header END,
        key = CASE WHEN opened THEN key END,
        named_until = CASE WHEN undo THEN '-infinity' ELSE named_until END,
        gone = forgotten,
        kept_until = CASE WHEN forgotten THEN '-infinity' ELSE now() + keep END,
        sweep_at = CASE WHEN forgotten THEN now() ELSE now() + keep END
    FROM item, LATERAL (
        SELECT ctid, running_until > now() AND header IS NOT NULL AND reached = item.position AS whole,
               NOT (item.opened OR item.stopped OR stopped) AS forgotten
        FROM stitch_streams WHERE number = item.number FOR UPDATE SKIP LOCKED
    ) locked
    WHERE s.ctid = locked.ctid
    RETURNING n, header IS NOT NULL OR s.stopped AS kept, s.complete AND resumes >> 24 = reached + 1 AS complete,
        s.stopped, reached, resumes % (1 << 24) AS resumes,
        CASE WHEN followed_until > now() THEN pg_notify((SELECT channel FROM stitch_schema), 'changed ' || s.id) END
)
SELECT n, true, kept, complete, stopped, reached, resumes FROM ended
UNION ALL
SELECT n, false, false, false, false, 0, 0 FROM item WHERE number IS NULL
