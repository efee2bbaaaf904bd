-- Registers runs. Returns each one's outcome, and the id of the stream that has its key or its id.
-- A run is inserted only if its owner has fewer running than its room. $1 has each owner once.
WITH decided AS (
    SELECT item.*, coalesce(by_key.id, by_id.id, '') AS taken_by, CASE
        WHEN (SELECT true FROM stitch_streams s WHERE s.key = 'undone ' || item.token) THEN 'undone'
        WHEN by_id.token = item.token THEN 'repeat'
        WHEN by_key.kept_until <= now() OR by_id.kept_until <= now() THEN 'expired'
        WHEN by_key.unopened THEN 'gone'
        WHEN by_key.id IS NOT NULL OR by_id.id IS NOT NULL THEN 'taken'
        WHEN item.alone AND (SELECT true FROM stitch_streams s WHERE s.name = item.name AND named_until > now() LIMIT 1) THEN 'name taken'
        WHEN running[owner_number] >= max_per_owner THEN 'owner limit'
        WHEN running[owner_number] >= room THEN 'busy'
        ELSE 'begun'
    END AS outcome
    FROM (
        SELECT ARRAY(
            SELECT (SELECT count(*) FROM stitch_streams WHERE owner = digest AND NOT finished AND running_until > now()) FROM unnest($1::text[]) AS digest
        ) AS running OFFSET 0
    ) counted
    CROSS JOIN unnest($2::integer[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[],
                      $8::boolean[], $9::boolean[], $10::boolean[], $11::bigint[], $12::bigint[], $13::interval[], $14::interval[])
        WITH ORDINALITY AS item (owner_number, id, key, token, request, name, bare, grace, alone, max_per_owner, room, lease, keep, n)
    LEFT JOIN LATERAL (
        SELECT id, kept_until, running_until <= now() AND header IS NULL AND NOT stopped AS unopened FROM stitch_streams s WHERE s.key = item.key LIMIT 1
    ) by_key ON true
    LEFT JOIN LATERAL (SELECT id, token, kept_until FROM stitch_streams s WHERE s.id = item.id AND NOT gone LIMIT 1) by_id ON true
), inserted AS (
    INSERT INTO stitch_streams (id, token, owner, request, key, name, bare, grace, running_until, named_until, kept_until, sweep_at)
    SELECT id, token, $1[owner_number], request, nullif(key, ''), nullif(name, ''), bare, grace,
           now() + lease, CASE WHEN name = '' THEN '-infinity' ELSE now() + lease END, now() + lease + keep, now() + lease + keep
    FROM decided WHERE outcome = 'begun' ORDER BY n
)
SELECT n, outcome, taken_by FROM decided
