-- Remembers for the time $2 that the runs with the tokens $1 were undone, so that none begins late.
INSERT INTO stitch_streams (id, token, owner, request, key, bare, grace, finished, gone, running_until, named_until, kept_until, sweep_at)
SELECT '', token, '', '', 'undone ' || token, false, false, true, true, '-infinity', '-infinity', now() + $2::interval, now() + $2::interval
FROM unnest($1::text[]) AS token
ON CONFLICT DO NOTHING
RETURNING true
