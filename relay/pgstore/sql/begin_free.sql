-- Frees those of the ids $1 and the keys $2 that belong to an expired stream.
UPDATE stitch_streams SET gone = true, key = NULL
WHERE ctid = ANY (
    ARRAY(SELECT ctid FROM stitch_streams WHERE id = ANY ($1::text[]) AND NOT gone AND kept_until <= now() FOR UPDATE SKIP LOCKED) ||
    ARRAY(SELECT ctid FROM stitch_streams WHERE key = ANY ($2::text[]) AND kept_until <= now() FOR UPDATE SKIP LOCKED)
)
RETURNING true
