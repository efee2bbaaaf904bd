-- Notes the readers, resumes and followers of running streams. A follower is noted for
-- twice the time $5 that it asks for, so that most queries write nothing. Returns the ids whose row is locked.
WITH item AS (
    SELECT id, bool_or(reader) AS reader, count(*) FILTER (WHERE resumed) AS resumes, bool_or(follow) AS follow
    FROM unnest($1::text[], $2::boolean[], $3::boolean[], $4::boolean[]) AS query (id, reader, resumed, follow)
    GROUP BY id
), due AS (
    SELECT item.*, number FROM item, LATERAL (
        SELECT number FROM stitch_streams WHERE id = item.id AND NOT gone AND running_until > now()
            AND (reader OR item.resumes > 0 OR followed_until < now() + $5::interval) LIMIT 1
    ) s
), noted AS (
    UPDATE stitch_streams s SET resumes = s.resumes + due.resumes,
        read_at = CASE WHEN reader THEN now() ELSE read_at END,
        followed_until = CASE WHEN follow THEN now() + 2 * $5::interval ELSE followed_until END
    FROM due, LATERAL (SELECT ctid FROM stitch_streams WHERE number = due.number FOR UPDATE SKIP LOCKED) locked
    WHERE s.ctid = locked.ctid
    RETURNING s.id
)
SELECT id FROM due WHERE id NOT IN (SELECT id FROM noted)
