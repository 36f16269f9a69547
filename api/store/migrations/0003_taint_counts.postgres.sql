-- Triggers keep `conversation_counts`, so that a first call is one statement. SQLite has its own spelling.
-- Subjects are counted in order, so that two statements cannot deadlock.
CREATE FUNCTION count_taints() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO conversation_counts
    SELECT subject, COUNT(*) * TG_ARGV[0]::BIGINT FROM changed
    WHERE substr(conversation, 1, 8) <> 'carried:' GROUP BY subject ORDER BY subject
    ON CONFLICT (subject) DO UPDATE SET conversations = conversation_counts.conversations + excluded.conversations;
    RETURN NULL;
END
$$;

CREATE TRIGGER count_added_taints AFTER INSERT ON taints REFERENCING NEW TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION count_taints('1');

CREATE TRIGGER count_removed_taints AFTER DELETE ON taints REFERENCING OLD TABLE AS changed
FOR EACH STATEMENT EXECUTE FUNCTION count_taints('-1');

INSERT INTO conversation_counts
SELECT subject, COUNT(*) FROM taints WHERE substr(conversation, 1, 8) <> 'carried:' GROUP BY subject;
