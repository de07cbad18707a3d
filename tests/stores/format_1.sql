-- The tables that the first version made in PostgreSQL. Their rows are those of format_1.db. Never edit this.
CREATE TABLE hookbus_sessions (
    id TEXT COLLATE "C" NOT NULL PRIMARY KEY,
    phase TEXT NOT NULL DEFAULT 'idle',
    entries BIGINT NOT NULL DEFAULT 0,
    updated DOUBLE PRECISION NOT NULL DEFAULT 0,
    owner TEXT,
    renewed DOUBLE PRECISION NOT NULL,
    lease_time DOUBLE PRECISION NOT NULL,
    signal TEXT
);
CREATE INDEX hookbus_sessions_by_phase ON hookbus_sessions (phase, id);
CREATE TABLE hookbus_entries (
    session TEXT COLLATE "C" NOT NULL REFERENCES hookbus_sessions ON DELETE CASCADE,
    number BIGINT NOT NULL,
    entry TEXT NOT NULL,
    checksum BIGINT NOT NULL,
    PRIMARY KEY (session, number)
);
CREATE TABLE hookbus_format AS SELECT 1 AS version;
