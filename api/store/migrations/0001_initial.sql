-- Times are milliseconds since 1970. An absent text is '' and an absent time is 0, so that keys can include them.

CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- What was applied through the API on a laptop.
CREATE TABLE resources (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (kind, name)
);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE,
    claims TEXT NOT NULL
);

-- Console sessions and one-time codes, by a digest of their secret.
CREATE TABLE tickets (
    id TEXT PRIMARY KEY,
    expires_at BIGINT NOT NULL,
    sealed TEXT NOT NULL
);

-- People's logins and keys at servers, by the server's identity. With no subject, it is everyone's.
CREATE TABLE accounts (
    identity TEXT NOT NULL,
    subject TEXT NOT NULL,
    id TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    renewing_until BIGINT NOT NULL,
    undeclared_since BIGINT NOT NULL,
    sealed TEXT NOT NULL,
    PRIMARY KEY (identity, subject)
);

CREATE TABLE pins (
    identity TEXT NOT NULL,
    version TEXT NOT NULL,
    definitions TEXT NOT NULL,
    undeclared_since BIGINT NOT NULL,
    PRIMARY KEY (identity, version)
);

-- What a server that sleeps last listed.
CREATE TABLE listings (
    identity TEXT PRIMARY KEY,
    listing TEXT NOT NULL,
    undeclared_since BIGINT NOT NULL
);

CREATE TABLE activity (
    subject TEXT NOT NULL,
    conversation TEXT NOT NULL,
    active_at BIGINT NOT NULL,
    PRIMARY KEY (subject, conversation)
);

-- The first untrusted call of each conversation.
CREATE TABLE taints (
    subject TEXT NOT NULL,
    conversation TEXT NOT NULL,
    server TEXT NOT NULL,
    tool TEXT NOT NULL,
    tainted_at BIGINT NOT NULL,
    PRIMARY KEY (subject, conversation)
);
CREATE INDEX taints_by_time ON taints (tainted_at);

-- How many rows of `taints` a subject has, apart from those that follow a credential.
CREATE TABLE taint_counts (
    subject TEXT PRIMARY KEY,
    conversations BIGINT NOT NULL
);

-- With no conversation, a grant holds in all. With no tool, it is consent to the server.
CREATE TABLE grants (
    id TEXT PRIMARY KEY,
    subject TEXT NOT NULL,
    conversation TEXT NOT NULL,
    server TEXT NOT NULL,
    identity TEXT NOT NULL,
    tool TEXT NOT NULL,
    definition TEXT NOT NULL,
    granted_by TEXT NOT NULL,
    granted_at BIGINT NOT NULL,
    UNIQUE (conversation, subject, identity, definition)
);
CREATE INDEX grants_by_time ON grants (granted_at);

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    subject TEXT NOT NULL,
    conversation TEXT NOT NULL,
    question TEXT NOT NULL,
    state TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    credential TEXT NOT NULL,
    sealed TEXT NOT NULL
);
CREATE INDEX approvals_by_question ON approvals (question, expires_at);
CREATE INDEX approvals_by_state ON approvals (state, subject, expires_at, credential);

-- A registry's mirror, by the registry's URL: how far its sync has got, and the latest version of each entry.
CREATE TABLE registry_mirrors (
    registry TEXT PRIMARY KEY,
    progress TEXT NOT NULL
);

CREATE TABLE registry_entries (
    registry TEXT NOT NULL,
    name TEXT NOT NULL,
    summary TEXT NOT NULL,
    document TEXT NOT NULL,
    PRIMARY KEY (registry, name)
);

-- What registries answered to live requests, by a digest of the request.
CREATE TABLE registry_answers (
    request TEXT PRIMARY KEY,
    answered_at BIGINT NOT NULL,
    answer TEXT NOT NULL
);

CREATE TABLE audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at BIGINT NOT NULL,
    event TEXT NOT NULL,
    subject TEXT NOT NULL,
    conversation TEXT NOT NULL,
    server TEXT NOT NULL,
    tool TEXT NOT NULL,
    decision TEXT NOT NULL,
    details TEXT NOT NULL
);

-- The last two tables are used only where several gateways share the database.
CREATE TABLE changes (
    topic TEXT PRIMARY KEY,
    counter BIGINT NOT NULL
);

CREATE TABLE mail (
    number BIGINT PRIMARY KEY,
    posted_at BIGINT NOT NULL,
    sealed TEXT NOT NULL
);
