-- Returns the ids that each key or name points to.
SELECT n, CASE kind
    WHEN 'key' THEN ARRAY(SELECT id FROM stitch_streams WHERE key = digest AND kept_until > now())
    WHEN 'all' THEN ARRAY(SELECT id FROM stitch_streams WHERE name = digest AND named_until > now() ORDER BY number + 0)
    -- A run that became a stream has replaced the older ones, even once it has given the name up.
    WHEN 'newest' THEN ARRAY(
        SELECT id FROM (
            SELECT id, named_until FROM stitch_streams
            WHERE name = digest AND (named_until > now() OR (header IS NOT NULL AND kept_until > now())) ORDER BY number + 0 DESC LIMIT 1
        ) newest WHERE named_until > now())
    WHEN 'last opened' THEN ARRAY(
        SELECT id FROM stitch_streams WHERE name = digest AND header IS NOT NULL AND kept_until > now() ORDER BY opened_at DESC LIMIT 1)
END
-- The "+ 0" keeps the planner from walking the primary key for its order.
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS lookup (kind, digest, n)
