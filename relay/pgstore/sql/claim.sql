-- Takes runs out of those that are lost. Returns whether it took each, unless its row is locked.
-- It changes no column that an index has, so that it needs no room on a full disk.
WITH item AS (
    SELECT n, number FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS item (owner, token, n)
    LEFT JOIN LATERAL (
        SELECT number FROM stitch_streams
        WHERE owner = item.owner AND NOT finished AND token = item.token AND running_until > '-infinity' AND running_until <= now() LIMIT 1
    ) s ON true
), claimed AS (
    UPDATE stitch_streams s SET running_until = '-infinity'
    FROM item, LATERAL (SELECT ctid FROM stitch_streams WHERE number = item.number AND running_until > '-infinity' FOR UPDATE SKIP LOCKED) locked
    WHERE s.ctid = locked.ctid
    RETURNING n
)
SELECT n, true FROM claimed
UNION ALL
SELECT n, false FROM item WHERE number IS NULL
