-- Extends leases. Returns for each run, unless its row is locked: whether it holds
-- its lease and has lost no writes, whether it was stopped, and for how many nanoseconds it has had no reader.
WITH item AS (
    SELECT item.*, s.*, coalesce(s.running AND item.position <= coalesce(reached, 0), false) AS held
    FROM unnest($1::text[], $2::text[], $3::bigint[], $4::interval[], $5::interval[]) WITH ORDINALITY AS item (id, token, position, lease, keep, n)
    LEFT JOIN LATERAL (
        SELECT number, stopped, running_until > now() AS running FROM stitch_streams WHERE id = item.id AND NOT gone AND token = item.token LIMIT 1
    ) s ON true
    LEFT JOIN LATERAL (SELECT max(position) AS reached FROM stitch_chunks WHERE stream = s.number) c ON true
), renewed AS (
    UPDATE stitch_streams s SET running_until = now() + lease, kept_until = now() + lease + keep
    FROM item, LATERAL (SELECT ctid FROM stitch_streams WHERE number = item.number AND running_until > now() FOR UPDATE SKIP LOCKED) locked
    WHERE held AND s.ctid = locked.ctid
    RETURNING n, s.stopped, greatest(extract(epoch FROM now() - read_at) * 1e9, 0)::bigint AS unread
)
SELECT n, true, stopped, unread FROM renewed
UNION ALL
SELECT n, false, coalesce(stopped, false), 0 FROM item WHERE NOT held
