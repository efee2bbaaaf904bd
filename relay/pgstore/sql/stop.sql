-- Stops streams. Returns whether each was running, unless its row is locked.
WITH item AS (
    SELECT * FROM unnest($1::text[]) WITH ORDINALITY AS item (id, n)
), stopped AS (
    UPDATE stitch_streams s SET stopped = true, running_until = CASE WHEN grace THEN running_until ELSE '-infinity' END
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM stitch_streams WHERE id = ANY ($1::text[]) AND NOT gone AND running_until > now() FOR UPDATE SKIP LOCKED
    ))
    RETURNING id, pg_notify((SELECT channel FROM stitch_schema), 'stopped ' || id)
)
SELECT n, true FROM item WHERE id IN (SELECT id FROM stopped)
UNION ALL
SELECT n, false FROM item WHERE (SELECT true FROM stitch_streams WHERE id = item.id AND NOT gone AND running_until > now()) IS NULL
