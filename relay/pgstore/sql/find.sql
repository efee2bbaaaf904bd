-- Returns the ids that each key or name points to. A name can outlive its stream, and then leads to no later run with that id.
SELECT n, CASE kind
    WHEN 'key' THEN ARRAY(SELECT id FROM stitch_streams WHERE key = digest AND kept_until > now())
    WHEN 'all' THEN ARRAY(
        SELECT id FROM stitch_streams s WHERE name = digest AND named_until > now()
            AND (NOT gone OR (SELECT true FROM stitch_streams WHERE id = s.id AND NOT gone) IS NULL)
        ORDER BY number + 0)
    -- A run that became a stream has replaced the older ones, even once it has given the name up.
    WHEN 'newest' THEN ARRAY(
        SELECT id FROM (
            SELECT id, named_until, gone FROM stitch_streams
            WHERE name = digest AND (named_until > now() OR (header IS NOT NULL AND kept_until > now())) ORDER BY number + 0 DESC LIMIT 1
        ) s WHERE named_until > now() AND (NOT gone OR (SELECT true FROM stitch_streams WHERE id = s.id AND NOT gone) IS NULL))
    WHEN 'last opened' THEN ARRAY(
        SELECT id FROM stitch_streams WHERE name = digest AND header IS NOT NULL AND kept_until > now() ORDER BY opened_at DESC LIMIT 1)
END
-- The "+ 0" keeps the planner from walking the primary key for its order.
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS lookup (kind, digest, n)
