-- Stores a chunk for each stream that holds its lease and has lost no writes, and returns those streams, and the followed among them.
-- It neither locks nor updates a stream's row, so a long transaction elsewhere does not slow it down.
WITH accepted AS (
    SELECT item.*, s.number, s.followed, coalesce(reached, 0) AS reached
    FROM unnest($1::text[], $2::text[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bytea[])
        WITH ORDINALITY AS item (id, token, after, position, size, entries, n)
    CROSS JOIN LATERAL (
        SELECT number, followed_until > now() AS followed FROM stitch_streams
        WHERE id = item.id AND NOT gone AND token = item.token AND running_until > now() AND header IS NOT NULL LIMIT 1
    ) s
    LEFT JOIN LATERAL (
        SELECT position AS reached FROM stitch_chunks WHERE stream = s.number AND position >= item.after ORDER BY position DESC LIMIT 1
    ) c ON true
    WHERE coalesce(reached, 0) >= item.after
), stored AS (
    INSERT INTO stitch_chunks (stream, position, size, entries)
    SELECT number, position, size, entries FROM accepted WHERE reached = after -- or else this is a repeat
), notified AS (
    -- A notification takes less than 8,000 bytes.
    SELECT pg_notify((SELECT channel FROM stitch_schema), 'changed ' || string_agg(id, ' ')) FROM accepted WHERE followed GROUP BY n / 100
)
SELECT array_agg(n), array_agg(n) FILTER (WHERE followed), (SELECT count(*) FROM notified) FROM accepted
