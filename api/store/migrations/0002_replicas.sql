-- Whose grant or taint was removed, by the count of the topic `revocations`. Replicas keep everybody else's decisions.
CREATE TABLE revocations (
    number BIGINT PRIMARY KEY,
    subject TEXT NOT NULL,
    revoked_at BIGINT NOT NULL
);

-- The one replica that a message is for. With NULL, it is for all.
ALTER TABLE mail ADD COLUMN recipient TEXT;

-- How many tainted conversations each subject has. It replaces `taint_counts`, which gateways of 0.1.0 go on writing
-- during a rolling upgrade.
CREATE TABLE conversation_counts (
    subject TEXT PRIMARY KEY,
    conversations BIGINT NOT NULL
);
