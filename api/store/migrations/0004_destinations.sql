-- The credential whose call tainted the conversation. It is empty in the rows of 0.1.0.
ALTER TABLE taints ADD COLUMN credential TEXT NOT NULL DEFAULT '';

-- The first reads of sensitive data, under the same names as in `taints`.
CREATE TABLE sensitive_reads (
    subject TEXT NOT NULL,
    conversation TEXT NOT NULL,
    server TEXT NOT NULL,
    tool TEXT NOT NULL,
    tainted_at BIGINT NOT NULL,
    credential TEXT NOT NULL,
    PRIMARY KEY (subject, conversation, server)
);

-- Two Bloom filters of the conversations whose rows have been removed from those tables, in words of 63 bits.
CREATE TABLE forgotten (
    subject TEXT NOT NULL,
    bucket BIGINT NOT NULL,
    taint_bits BIGINT NOT NULL,
    sensitive_bits BIGINT NOT NULL,
    latest_at BIGINT NOT NULL,
    PRIMARY KEY (subject, bucket)
);

-- The conversations whose taint a person has cleared, and the credentials that had been used in them.
CREATE TABLE cleared (
    subject TEXT NOT NULL,
    conversation TEXT NOT NULL,
    credential TEXT NOT NULL,
    cleared_at BIGINT NOT NULL,
    PRIMARY KEY (subject, conversation, credential)
);

-- The calls and the destinations that a person has denied.
CREATE TABLE denials (
    subject TEXT NOT NULL,
    identity TEXT NOT NULL,
    denied TEXT NOT NULL,
    conversation TEXT NOT NULL,
    denied_at BIGINT NOT NULL,
    PRIMARY KEY (subject, identity, denied, conversation)
);

-- Where each server's browser is. The host is empty if that is not known, and `navigation` if none is under way.
CREATE TABLE pages (
    identity TEXT PRIMARY KEY,
    host TEXT NOT NULL,
    navigation TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    undeclared_since BIGINT NOT NULL
);
