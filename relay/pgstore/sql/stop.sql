-- Stops runs. Returns whether each was running, unless its row is locked.
-- A lease that it ends lies far back, so that no transaction that began earlier finds it running. read_at then says when that was.
WITH item AS (
    SELECT n, number FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS item (id, token, n)
    LEFT JOIN LATERAL (
        SELECT number FROM stitch_streams WHERE id = item.id AND NOT gone AND token = item.token AND running_until > now() LIMIT 1
    ) s ON true
), stopped AS (
    UPDATE stitch_streams s SET stopped = true, read_at = now(), running_until = CASE WHEN grace THEN running_until ELSE 'epoch' END
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM stitch_streams WHERE number = ANY (ARRAY(SELECT number FROM item)) AND running_until > now() FOR UPDATE SKIP LOCKED
    ))
    RETURNING number, pg_notify((SELECT channel FROM stitch_schema), 'stopped ' || id)
)
SELECT n, number IS NOT NULL FROM item WHERE number IS NULL OR number IN (SELECT number FROM stopped)
