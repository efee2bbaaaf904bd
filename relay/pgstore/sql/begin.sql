-- Registers runs. Returns each one's outcome, and the id of the stream that has its key or its id.
WITH item AS (
    SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::text[], $5::text[], $6::text[],
                         $7::boolean[], $8::boolean[], $9::boolean[], $10::bigint[], $11::interval[], $12::interval[])
        WITH ORDINALITY AS item (id, key, token, owner, request, name, bare, grace, alone, max_per_owner, lease, keep, n)
), counted AS MATERIALIZED (
    SELECT owner, (SELECT count(*) FROM stitch_streams s WHERE s.owner = item.owner AND NOT finished AND running_until > now()) AS running
    FROM item GROUP BY owner
), checked AS (
    SELECT item.*, running, coalesce(by_key.id, by_id.id, '') AS taken_by, CASE
        WHEN (SELECT true FROM stitch_streams s WHERE s.key = 'undone ' || item.token) THEN 'undone'
        WHEN by_id.token = item.token THEN 'repeat'
        WHEN by_key.kept_until <= now() OR by_id.kept_until <= now() THEN 'busy' -- its row was locked, so it is not freed yet
        WHEN by_key.running_until <= now() AND by_key.header IS NULL AND NOT by_key.stopped THEN 'gone'
        WHEN by_key.id IS NOT NULL OR by_id.id IS NOT NULL THEN 'taken'
        WHEN item.alone AND (SELECT true FROM stitch_streams s WHERE s.name = item.name AND named_until > now() LIMIT 1) THEN 'name taken'
        WHEN running >= max_per_owner THEN 'owner limit'
    END AS outcome
    FROM item JOIN counted USING (owner)
    LEFT JOIN LATERAL (SELECT * FROM stitch_streams s WHERE s.key = item.key LIMIT 1) by_key ON true
    LEFT JOIN LATERAL (SELECT * FROM stitch_streams s WHERE s.id = item.id AND NOT gone LIMIT 1) by_id ON true
), decided AS (
    -- A run that competes with an earlier one of the batch is sent again, and then finds that one stored.
    SELECT *, CASE WHEN n = min(n) OVER (PARTITION BY id)
        AND (key = '' OR n = min(n) OVER (PARTITION BY key))
        AND (name = '' OR NOT alone OR n = min(n) OVER (PARTITION BY name))
        AND running + row_number() OVER (PARTITION BY owner ORDER BY n) <= max_per_owner
        THEN 'begun' ELSE 'busy' END AS decision
    FROM checked WHERE outcome IS NULL
), inserted AS (
    INSERT INTO stitch_streams (id, token, owner, request, key, name, bare, grace, running_until, named_until, kept_until, sweep_at)
    SELECT id, token, owner, request, nullif(key, ''), nullif(name, ''), bare, grace,
           now() + lease, CASE WHEN name = '' THEN '-infinity' ELSE now() + lease END, now() + lease + keep, now() + lease + keep
    FROM decided WHERE decision = 'begun' ORDER BY n
)
SELECT n, outcome, taken_by FROM checked WHERE outcome IS NOT NULL
UNION ALL
SELECT n, decision, '' FROM decided
