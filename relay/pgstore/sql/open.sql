-- Stores headers. Returns whether each run holds its lease, unless its row is locked.
WITH item AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bytea[]) WITH ORDINALITY AS item (id, token, format, header, n)
), opened AS (
    UPDATE stitch_streams s SET format = item.format, header = item.header, opened_at = coalesce(opened_at, clock_timestamp())
    FROM item, LATERAL (
        SELECT ctid FROM stitch_streams WHERE id = item.id AND NOT gone AND token = item.token AND running_until > now()
        FOR UPDATE SKIP LOCKED
    ) locked
    WHERE s.ctid = locked.ctid
    RETURNING n, CASE WHEN followed_until > now() THEN pg_notify((SELECT channel FROM stitch_schema), 'changed ' || s.id) END
)
SELECT n, true FROM opened
UNION ALL
SELECT n, false FROM item
WHERE (SELECT true FROM stitch_streams WHERE id = item.id AND NOT gone AND token = item.token AND running_until > now()) IS NULL
