-- Extends the hold of runs on their names, or ends it where the time is 0. Returns the runs, but for those whose row is locked.
WITH item AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::interval[]) WITH ORDINALITY AS item (name, token, hold, n)
), changed AS (
    UPDATE stitch_streams s SET named_until = CASE WHEN hold > '0' THEN now() + hold ELSE '-infinity' END
    FROM item, LATERAL (
        SELECT ctid FROM stitch_streams WHERE name = item.name AND token = item.token AND named_until > now() FOR UPDATE SKIP LOCKED
    ) locked
    WHERE s.ctid = locked.ctid
    RETURNING n
)
SELECT n FROM changed
UNION ALL
SELECT n FROM item WHERE (SELECT true FROM stitch_streams WHERE name = item.name AND token = item.token AND named_until > now() LIMIT 1) IS NULL
