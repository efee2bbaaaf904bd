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
), news AS (
    -- A small chunk goes with the notification, and saves its followers a query.
    SELECT n, id || CASE WHEN length(entries) < 1800 THEN ' =' || token || '=' || encode(entries, 'hex') ELSE '' END AS text FROM accepted WHERE followed
), notified AS (
    -- A notification takes less than 8,000 bytes, and a stream's news less than half of that.
    SELECT pg_notify((SELECT channel FROM stitch_schema), 'changed ' || string_agg(text, ' '))
    FROM (SELECT text, sum(octet_length(text) + 1) OVER (ROWS UNBOUNDED PRECEDING) / 4000 AS part FROM news) parts GROUP BY part
)
SELECT array_agg(n), array_agg(n) FILTER (WHERE followed), (SELECT count(*) FROM notified) FROM accepted
