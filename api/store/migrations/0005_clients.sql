-- The client and the project of each conversation that came through `mcplane connect`. The project may be empty.
CREATE TABLE conversation_details (
    subject TEXT NOT NULL,
    conversation TEXT NOT NULL,
    client TEXT NOT NULL,
    project TEXT NOT NULL,
    active_at BIGINT NOT NULL,
    PRIMARY KEY (subject, conversation)
);
