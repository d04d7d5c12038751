-- The messages that a later one has replaced or deleted. `kept` points to their texts that still stand.
CREATE OR REPLACE VIEW replaced_messages AS
WITH known_keys AS (
  -- So that a change also replaces a row from before keys were archived.
  SELECT source_topic, source_id, max(source_key) AS source_key FROM messages WHERE op IS NOT NULL GROUP BY ALL
), keyed AS (
  -- A result that was archived again counts once, and a replayed dead letter has its first offset.
  SELECT DISTINCT ON (m.id) m.id, m.source_topic, coalesce(m.source_key, k.source_key, m.source_id) AS row_key, m.op, m.unchanged,
    m.source_partition, m.source_offset, coalesce(m.original_offset, m.source_offset) AS first_offset,
    coalesce(m.arrival_time, m.event_time) AS arrival_time, coalesce(epoch_ms(m.tagged_at), 0) AS tagged_ms
  FROM messages m LEFT JOIN known_keys k USING (source_topic, source_id)
  WHERE m.source_topic IN (SELECT source_topic FROM known_keys) ORDER BY m.id, m.op IS NULL, tagged_ms
), changed AS (
  -- An offset that goes back, after more time than taggers' clocks differ by, is in a topic that was created again.
  SELECT *, source_offset <= lag(source_offset) OVER tagged AND tagged_ms > lag(tagged_ms) OVER tagged + 2000 AS starts_anew
  FROM keyed SEMI JOIN (FROM keyed WHERE op IN ('upsert', 'delete')) changes USING (source_topic, row_key)
  WINDOW tagged AS (PARTITION BY source_topic, row_key, source_partition ORDER BY tagged_ms, source_offset)
), generations AS (
  SELECT *, count(*) FILTER (starts_anew)
    OVER (PARTITION BY source_topic, row_key, source_partition ORDER BY tagged_ms, source_offset) AS generation
  FROM changed
), versions AS (
  -- Within a partition the offsets say which is later, and between partitions the times.
  SELECT *, (max(arrival_time) OVER in_order, generation, first_offset, source_offset) AS place
  FROM generations
  WINDOW in_order AS (PARTITION BY source_topic, row_key, source_partition ORDER BY generation, first_offset, source_offset)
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
  -- A lower offset that was tagged well after the truncate is in a topic that was created again.
  SELECT m.id AS message_id, max(t.id) AS replaced_by, []::VARCHAR[] AS kept
  FROM keyed m JOIN keyed t ON t.op = 'truncate' AND t.source_topic = m.source_topic
    AND if(t.source_partition = m.source_partition,
      m.first_offset < t.first_offset AND (m.tagged_ms <= t.tagged_ms + 2000 OR m.source_offset > t.source_offset),
      m.arrival_time < t.arrival_time)
  GROUP BY m.id
)
FROM truncated
UNION ALL
SELECT v.id, c.id, coalesce(list(w.pointer) FILTER (w.pointer IS NOT NULL AND (w.place IS NULL OR w.place <= v.place)), [])
FROM versions v JOIN last_changes c USING (source_topic, row_key) LEFT JOIN last_writes w USING (source_topic, row_key)
WHERE v.place < c.place AND v.id NOT IN (SELECT message_id FROM truncated) GROUP BY v.id, c.id;
CREATE OR REPLACE VIEW current_messages AS
SELECT m.* FROM messages m ANTI JOIN replaced_messages r ON r.message_id = m.id WHERE coalesce(m.op, 'upsert') = 'upsert';
