-- Triggers keep `conversation_counts`, so that a first call is one statement. PostgreSQL has its own spelling.
CREATE TRIGGER count_added_taint AFTER INSERT ON taints WHEN substr(NEW.conversation, 1, 8) <> 'carried:'
BEGIN
    INSERT INTO conversation_counts VALUES (NEW.subject, 1)
    ON CONFLICT (subject) DO UPDATE SET conversations = conversations + 1;
END;

CREATE TRIGGER count_removed_taint AFTER DELETE ON taints WHEN substr(OLD.conversation, 1, 8) <> 'carried:'
BEGIN
    UPDATE conversation_counts SET conversations = conversations - 1 WHERE subject = OLD.subject;
END;

INSERT INTO conversation_counts
SELECT subject, COUNT(*) FROM taints WHERE substr(conversation, 1, 8) <> 'carried:' GROUP BY subject;
