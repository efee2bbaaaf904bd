-- Returns at most $2 runs whose lease ended over $1 ago, and which have neither finished nor been claimed.
SELECT id, token, owner FROM stitch_streams
WHERE NOT finished AND running_until > '-infinity' AND greatest(running_until, read_at) < now() - $1::interval LIMIT $2::bigint
