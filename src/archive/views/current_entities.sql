-- The latest entities of the texts that still stand, with people's answers and their rules on names applied.
CREATE OR REPLACE VIEW current_entities AS
WITH last_retags AS (
  FROM retags QUALIFY row_number() OVER (PARTITION BY message_id ORDER BY retagged_at DESC) = 1
), tagged AS NOT MATERIALIZED (
  SELECT e.* FROM entities e ANTI JOIN last_retags USING (message_id)
  UNION ALL BY NAME
  SELECT e.* EXCLUDE (retagged_at) FROM retagged_entities e SEMI JOIN last_retags USING (message_id, retagged_at)
), asked AS (
  SELECT DISTINCT ON (id) id, text, candidates, ask
  FROM (FROM entities UNION ALL BY NAME FROM suggestions UNION ALL BY NAME FROM retagged_entities)
  WHERE id IN (SELECT entity_id FROM feedback)
), texts AS NOT MATERIALIZED (
  SELECT id AS message_id, text, coalesce(text, id) AS subject FROM messages
), answers AS (
  -- Within a partition the offsets say which is later, and between partitions the times.
  SELECT f.*, m.subject, m.text AS whole_text, a.text AS asked_text, a.candidates, coalesce(f.shown, [t.type FOR t IN a.ask.types]) AS refused,
    (max(f.event_time) OVER (PARTITION BY f.message_id, f.source_partition ORDER BY f.source_offset),
     f.source_offset) AS place
  FROM feedback f JOIN texts m USING (message_id) LEFT JOIN asked a ON a.id = f.entity_id
  WHERE (f.entity_id IS NULL OR a.id IS NOT NULL) AND (m.text IS NULL OR f.span_end <= length(m.text))
    AND NOT list_contains([$set_aside]::VARCHAR[], hex(coalesce(f.user_id, '')))
    AND (f.kb_id IS NULL OR NOT list_contains([$unlisted_ids]::VARCHAR[], hex(concat(f.type, chr(9), f.kb_id)))
      OR EXISTS (FROM entities e WHERE e.kb_id = f.kb_id AND e.type = f.type))
), last_answers AS (
  FROM answers
  QUALIFY row_number() OVER (PARTITION BY subject, span_start, span_end, coalesce(user_id, '') ORDER BY place DESC) = 1
), verdicts AS (
  -- The commonest on each span, and of equals the latest.
  SELECT subject, span_start, span_end, replace(answer, 'missed', 'pick') AS verdict, type AS picked,
    max(place) AS last_place, any_value(candidates) AS candidates, flatten(list(refused)) AS all_refused,
    any_value(coalesce(substr(whole_text, span_start + 1, span_end - span_start), asked_text)) AS text
  FROM last_answers WHERE answer <> 'retract'
  GROUP BY subject, span_start, span_end, verdict, picked HAVING count(*) >= $least_users
  QUALIFY row_number() OVER (PARTITION BY subject, span_start, span_end ORDER BY count(*) DESC, max(place) DESC) = 1
), links AS (
  -- Of the ids that were picked with each type, likewise.
  SELECT subject, span_start, span_end, type AS picked, kb_id
  FROM last_answers WHERE answer IN ('pick', 'missed') AND kb_id IS NOT NULL
  GROUP BY subject, span_start, span_end, picked, kb_id HAVING count(*) >= $least_users
  QUALIFY row_number() OVER (PARTITION BY subject, span_start, span_end, picked ORDER BY count(*) DESC, max(place) DESC) = 1
), name_answers AS (
  -- A rule goes when its user says something else of that span.
  SELECT coalesce(substr(whole_text, span_start + 1, span_end - span_start), asked_text) AS text,
    coalesce(user_id, '') AS user_id, replace(answer, 'missed', 'pick') AS verdict, type AS picked, kb_id, place,
    if(answer = 'none', list_sort(refused), []) AS all_refused
  FROM (FROM answers WHERE scope = 'name') a ANTI JOIN answers later
    ON later.subject = a.subject AND later.span_start = a.span_start AND later.span_end = a.span_end
    AND coalesce(later.user_id, '') = coalesce(a.user_id, '') AND later.place > a.place AND a.answer <> 'retract'
    AND (replace(later.answer, 'missed', 'pick') <> replace(a.answer, 'missed', 'pick')
      OR later.type IS DISTINCT FROM a.type OR later.kb_id IS DISTINCT FROM a.kb_id)
), last_name_answers AS (
  FROM name_answers QUALIFY row_number() OVER (PARTITION BY text, user_id ORDER BY place DESC) = 1
), rules AS (
  SELECT text, verdict, picked, all_refused
  FROM last_name_answers WHERE verdict <> 'retract' GROUP BY text, verdict, picked, all_refused HAVING count(*) >= $least_users
  QUALIFY row_number() OVER (PARTITION BY text ORDER BY count(*) DESC, max(place) DESC) = 1
), rule_links AS (
  SELECT text, picked, kb_id
  FROM last_name_answers WHERE verdict = 'pick' AND kb_id IS NOT NULL
  GROUP BY text, picked, kb_id HAVING count(*) >= $least_users
  QUALIFY row_number() OVER (PARTITION BY text, picked ORDER BY count(*) DESC, max(place) DESC) = 1
), names AS (
  SELECT type, kb_id, arg_max(kb_name, event_time) AS kb_name
  FROM tagged WHERE kb_id IN (SELECT kb_id FROM links UNION SELECT kb_id FROM rule_links) GROUP BY type, kb_id
), standing AS (
  -- Of entities that overlap, the one that was answered last stays.
  SELECT c.*, coalesce(c.picked, [t.type FOR t IN c.candidates IF NOT list_contains(c.all_refused, t.type)][1]) AS type
  FROM verdicts c ANTI JOIN verdicts later
    ON later.subject = c.subject AND later.last_place > c.last_place
    AND later.span_start < c.span_end AND c.span_start < later.span_end
    AND 'not_entity' NOT IN (c.verdict, later.verdict)
), text_corrections AS (
  SELECT m.message_id, c.span_start, c.span_end, c.text, c.verdict, c.type, l.kb_id
  FROM standing c JOIN texts m USING (subject) LEFT JOIN links l USING (subject, span_start, span_end, picked)
), corrections AS (
  FROM text_corrections
  UNION ALL
  SELECT e.message_id, e.span_start, e.span_end, e.text, r.verdict,
    coalesce(r.picked, [t.type FOR t IN e.candidates IF NOT list_contains(r.all_refused, t.type)][1]), l.kb_id
  FROM tagged e JOIN rules r USING (text) LEFT JOIN rule_links l USING (text, picked) ANTI JOIN text_corrections c
    ON c.message_id = e.message_id AND c.span_start < e.span_end AND e.span_start < c.span_end
    AND (c.verdict <> 'not_entity' OR (c.span_start = e.span_start AND c.span_end = e.span_end))
), linked AS NOT MATERIALIZED (
  -- A row from before there were links has one if its name had a single id.
  SELECT * EXCLUDE (is_exact) REPLACE (
    if(is_exact, kb_ids[1], kb_id) AS kb_id, if(is_exact, 1, link_score) AS link_score,
    if(is_exact, 'exact', coalesce(link_method, 'none')) AS link_method)
  FROM (SELECT *, link_method IS NULL AND len(kb_ids) = 1 AS is_exact FROM tagged)
), corrected AS (
  SELECT e.id, e.message_id, e.span_start, e.span_end, e.text, e.type, e.score, e.origin, e.kb_ids,
    e.kb_id, e.kb_name, e.link_score, e.link_method
  FROM linked e ANTI JOIN corrections c
    ON c.message_id = e.message_id AND c.span_start < e.span_end AND e.span_start < c.span_end
    AND (c.verdict <> 'not_entity' OR (c.span_start = e.span_start AND c.span_end = e.span_end))
  UNION ALL
  SELECT e.id, c.message_id, c.span_start, c.span_end, c.text, c.type, if(c.verdict = 'pick', 1, NULL), 'feedback',
    if(e.type = c.type, e.kb_ids, []),
    CASE WHEN c.kb_id IS NOT NULL THEN nullif(c.kb_id, '') WHEN e.type = c.type THEN e.kb_id END,
    CASE WHEN c.kb_id IS NOT NULL THEN n.kb_name WHEN e.type = c.type THEN e.kb_name END,
    CASE WHEN c.kb_id IS NOT NULL THEN if(c.kb_id = '', NULL, 1) WHEN e.type = c.type THEN e.link_score END,
    CASE WHEN c.kb_id <> '' THEN 'feedback' WHEN c.kb_id IS NULL AND e.type = c.type THEN e.link_method ELSE 'none' END
  FROM corrections c LEFT JOIN linked e USING (message_id, span_start, span_end)
    LEFT JOIN names n ON n.type = c.type AND n.kb_id = c.kb_id
  WHERE c.verdict <> 'not_entity' AND c.type IS NOT NULL
), replaced AS (
  -- An entity that outlasts an update is dated and described like the update's own.
  SELECT x.message_id, x.kept, m.date, m.event_time, m.arrival_time, m.fields
  FROM replaced_messages x
    JOIN (SELECT DISTINCT ON (id) id, date, event_time, arrival_time, fields FROM messages WHERE op IS NOT NULL) m
    ON m.id = x.replaced_by
), placed AS NOT MATERIALIZED (
  SELECT e.*, m.date, m.event_time, m.arrival_time, m.source_topic, m.source_id, m.source_key, m.fields, m.model_version,
    m.kb_version, [f FOR f IN m.text_fields IF f.span_start <= e.span_start][-1] AS own_field
  FROM corrected e JOIN messages m ON m.id = e.message_id
)
SELECT e.id, e.message_id, e.span_start, e.span_end, e.text, e.type, e.score, e.origin, e.kb_ids,
  coalesce(x.date, e.date) AS date, coalesce(x.event_time, e.event_time) AS event_time, e.source_topic, e.source_id,
  coalesce(x.fields, e.fields) AS fields,
  if(r.message_id IS NULL, e.model_version, r.model_version) AS model_version,
  if(r.message_id IS NULL, e.kb_version, r.kb_version) AS kb_version,
  e.kb_id, e.kb_name, e.link_score, e.link_method,
  coalesce(x.arrival_time, e.arrival_time, e.event_time) AS arrival_time, e.source_key, e.own_field.pointer AS field,
  e.span_start - coalesce(e.own_field.span_start, 0) AS field_start,
  e.span_end - coalesce(e.own_field.span_start, 0) AS field_end
FROM placed e LEFT JOIN last_retags r ON r.message_id = e.message_id LEFT JOIN replaced x ON x.message_id = e.message_id
WHERE (x.message_id IS NULL OR if(e.own_field IS NULL, len(x.kept) > 0, list_contains(x.kept, e.own_field.pointer)))
  -- A backfill tags the joined text, and what runs from one field into the next is no name.
  AND (e.own_field IS NULL OR e.span_end <= e.own_field.span_end);
