-- Deletes what has expired: at most 500 streams, 4,000 chunks, and about 16 MB. Returns whether to call again.
-- A stream is deleted once it has no chunks. A lost run waits for the time $1 to be claimed.
-- It updates nothing, since that would need room on a full disk.
WITH due AS (
    SELECT ctid, number FROM stitch_streams
    -- Work falls due once a second, so calling again comes to an end. It is late enough for a last append to have landed.
    WHERE sweep_at < date_trunc('second', now()) - interval '3 seconds'
        AND kept_until < date_trunc('second', now()) - interval '3 seconds' AND named_until <= now()
        AND (finished OR running_until = '-infinity' OR kept_until < now() - $1::interval)
    ORDER BY sweep_at LIMIT 500 FOR UPDATE SKIP LOCKED
), chunk AS (
    SELECT c.ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
    FROM due, LATERAL (SELECT ctid, size FROM stitch_chunks WHERE stream = due.number ORDER BY position LIMIT 4000) c
    LIMIT 4000
), deleted_chunks AS (
    DELETE FROM stitch_chunks WHERE ctid = ANY (ARRAY(SELECT ctid FROM chunk WHERE before < 16000000))
    RETURNING 1
), deleted AS (
    DELETE FROM stitch_streams WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM due WHERE (SELECT true FROM stitch_chunks WHERE stream = due.number LIMIT 1) IS NULL
    ))
    RETURNING 1
)
SELECT EXISTS (TABLE deleted_chunks) OR EXISTS (TABLE deleted)
