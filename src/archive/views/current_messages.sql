-- The messages that a later one has replaced or deleted. `kept` points to their texts that still stand.
CREATE OR REPLACE VIEW replaced_messages AS
WITH known_keys AS (
  -- So that a change also replaces a row from before keys were archived.
  SELECT source_topic, source_id, max(source_key) AS source_key FROM messages WHERE op IS NOT NULL GROUP BY ALL
), keyed AS NOT MATERIALIZED (
  SELECT m.id, m.source_topic, coalesce(m.source_key, k.source_key, m.source_id) AS row_key, m.op, m.unchanged,
    m.source_partition, m.source_offset, coalesce(m.arrival_time, m.event_time) AS arrival_time
  FROM messages m LEFT JOIN known_keys k USING (source_topic, source_id)
), versions AS (
  -- Within a partition the offsets say which is later, and between partitions the times.
  SELECT *, (max(arrival_time) OVER (PARTITION BY source_topic, row_key, source_partition ORDER BY source_offset),
    source_offset) AS place
  FROM keyed SEMI JOIN (FROM keyed WHERE op IN ('upsert', 'delete')) changes USING (source_topic, row_key)
), last_changes AS (
  SELECT source_topic, row_key, max(place) AS place, arg_max(id, place) AS id
  FROM versions WHERE op IN ('upsert', 'delete') GROUP BY source_topic, row_key
), last_writes AS (
  -- Of each text that some change has left as it was.
  SELECT source_topic, row_key, pointer,
    max(place) FILTER (op IN ('upsert', 'delete') AND NOT list_contains(coalesce(unchanged, []), pointer)) AS place
  FROM versions JOIN (SELECT DISTINCT source_topic, row_key, unnest(unchanged) AS pointer FROM versions) pointers
    USING (source_topic, row_key)
  GROUP BY source_topic, row_key, pointer
), truncated AS (
  SELECT m.id AS message_id, max(t.id) AS replaced_by, []::VARCHAR[] AS kept
  FROM keyed m JOIN keyed t ON t.op = 'truncate' AND t.source_topic = m.source_topic
    AND if(t.source_partition = m.source_partition, m.source_offset < t.source_offset, m.arrival_time < t.arrival_time)
  GROUP BY m.id
)
FROM truncated
UNION ALL
SELECT v.id, c.id, coalesce(list(w.pointer) FILTER (w.pointer IS NOT NULL AND (w.place IS NULL OR w.place <= v.place)), [])
FROM versions v JOIN last_changes c USING (source_topic, row_key) LEFT JOIN last_writes w USING (source_topic, row_key)
WHERE v.place < c.place AND v.id NOT IN (SELECT message_id FROM truncated) GROUP BY v.id, c.id;
CREATE OR REPLACE VIEW current_messages AS
SELECT m.* FROM messages m ANTI JOIN replaced_messages r ON r.message_id = m.id WHERE coalesce(m.op, 'upsert') = 'upsert';
