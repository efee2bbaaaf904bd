-- Deletes what has expired: at most 500 streams, 4,000 chunks, and about 16 MB. Returns whether to call again.
-- A stream is marked as gone in the step that takes its first chunks, and is deleted once it has none.
WITH due AS (
    SELECT ctid, number, gone, kept_until <= now() AS expired, greatest(kept_until, named_until) AS needed_until FROM stitch_streams
    -- Work falls due once a second, so calling again comes to an end. It is late enough for a last append to have landed.
    WHERE sweep_at < date_trunc('second', now()) - interval '3 seconds'
    ORDER BY sweep_at LIMIT 500 FOR UPDATE SKIP LOCKED
), updated AS (
    UPDATE stitch_streams s SET gone = s.gone OR expired, key = CASE WHEN NOT expired THEN key END,
        sweep_at = CASE WHEN needed_until > now() THEN needed_until ELSE sweep_at END
    FROM due WHERE s.ctid = due.ctid AND (NOT due.gone OR needed_until > now())
    RETURNING 1
), chunk AS (
    SELECT c.ctid, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
    FROM due, LATERAL (SELECT ctid, size FROM stitch_chunks WHERE stream = due.number ORDER BY position LIMIT 4000) c
    WHERE expired LIMIT 4000
), deleted_chunks AS (
    DELETE FROM stitch_chunks WHERE ctid = ANY (ARRAY(SELECT ctid FROM chunk WHERE before < 16000000))
    RETURNING 1
), deleted AS (
    DELETE FROM stitch_streams WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM due WHERE gone AND needed_until <= now() AND (SELECT true FROM stitch_chunks WHERE stream = due.number LIMIT 1) IS NULL
    ))
    RETURNING 1
)
SELECT EXISTS (TABLE updated) OR EXISTS (TABLE deleted_chunks) OR EXISTS (TABLE deleted)
