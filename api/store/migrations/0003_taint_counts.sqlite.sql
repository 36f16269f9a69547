-- Triggers keep `taint_counts`, so that a conversation's first call is one statement. PostgreSQL has its own spelling.
CREATE TRIGGER count_added_taint AFTER INSERT ON taints WHEN substr(NEW.conversation, 1, 8) <> 'carried:'
BEGIN
    INSERT INTO taint_counts VALUES (NEW.subject, 1)
    ON CONFLICT (subject) DO UPDATE SET conversations = conversations + 1;
END;

CREATE TRIGGER count_removed_taint AFTER DELETE ON taints WHEN substr(OLD.conversation, 1, 8) <> 'carried:'
BEGIN
    UPDATE taint_counts SET conversations = conversations - 1 WHERE subject = OLD.subject;
END;
