-- Returns each stream that exists, with about max_bytes of the chunks that follow a position.
-- A chunk of more than $5 bytes is one large entry. It is left out unless it fits, and first_size tells of it.
-- A stream that has lost its last chunks is not complete.
SELECT n, running_until > now(), complete AND resumes >> 24 IN (0, coalesce(reached, 0) + 1), stopped, coalesce(reached, 0),
       format, token, owner, request, bare, s.header IS NOT NULL,
       CASE WHEN query.header THEN s.header END, CASE WHEN max_bytes > 0 THEN trailer END, page.entries, coalesce(first_size, 0)
FROM unnest($1::text[], $2::boolean[], $3::bigint[], $4::bigint[]) WITH ORDINALITY AS query (id, header, after, max_bytes, n)
CROSS JOIN LATERAL (
    SELECT * FROM stitch_streams
    WHERE id = query.id AND NOT gone AND kept_until > now() AND (header IS NOT NULL OR running_until > now() OR stopped) LIMIT 1
) s
CROSS JOIN LATERAL (SELECT max(position) AS reached FROM stitch_chunks WHERE stream = s.number) c
CROSS JOIN LATERAL (
    SELECT array_agg(entries ORDER BY position) FILTER (WHERE total <= max_bytes OR (total = size AND size <= $5::bigint)) AS entries,
           min(total) AS first_size
    FROM (
        SELECT *, sum(size) OVER (ORDER BY position) AS total FROM stitch_chunks
        WHERE stream = s.number AND position > after AND max_bytes > 0 AND reached > after ORDER BY position LIMIT $6::bigint
    ) chunk
) page
