-- Notes the readers, resumes and followers of running streams, and wakes producers. A follower is noted for
-- twice the time $6 that it asks for, so that most queries write nothing. Returns the ids whose row is locked.
WITH item AS (
    SELECT id, bool_or(reader) AS reader, count(*) FILTER (WHERE resumed) AS resumes, bool_or(follow) AS follow, array_agg(wake) AS wake
    FROM unnest($1::text[], $2::boolean[], $3::boolean[], $4::boolean[], $5::text[]) AS query (id, reader, resumed, follow, wake)
    GROUP BY id
), due AS (
    SELECT item.*, number FROM item, LATERAL (
        SELECT number FROM stitch_streams WHERE id = item.id AND NOT gone AND running_until > now()
            AND (reader OR item.resumes > 0 OR token = ANY (wake) OR (follow AND followed_until < now() + $6::interval)) LIMIT 1
    ) s
), noted AS (
    UPDATE stitch_streams s SET resumes = s.resumes + due.resumes,
        read_at = CASE WHEN reader THEN now() ELSE read_at END,
        followed_until = CASE WHEN follow THEN now() + 2 * $6::interval ELSE followed_until END
    FROM due, LATERAL (SELECT ctid FROM stitch_streams WHERE number = due.number FOR UPDATE SKIP LOCKED) locked
    WHERE s.ctid = locked.ctid
    RETURNING s.id, CASE WHEN token = ANY (wake) THEN pg_notify((SELECT channel FROM stitch_schema), 'stopped ' || s.id) END
)
SELECT id FROM due WHERE id NOT IN (SELECT id FROM noted)
