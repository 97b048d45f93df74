-- What each driver finds in its keyspace. It writes row 1 of every_type again as row 2, from its own types.
CREATE TYPE address (street text, zip int);

CREATE TABLE every_type (
    id int PRIMARY KEY,
    ascii_ ascii, bigint_ bigint, blob_ blob, boolean_ boolean, date_ date, decimal_ decimal, double_ double,
    duration_ duration, float_ float, inet_ inet, int_ int, smallint_ smallint, text_ text, time_ time,
    timestamp_ timestamp, timeuuid_ timeuuid, tinyint_ tinyint, uuid_ uuid, varint_ varint,
    list_ list<int>, set_ set<text>, map_ map<text, frozen<list<int>>>, tuple_ tuple<int, text>, udt_ address
);

INSERT INTO every_type (
    id,
    ascii_, bigint_, blob_, boolean_, date_, decimal_, double_,
    duration_, float_, inet_, int_, smallint_, text_, time_,
    timestamp_, timeuuid_, tinyint_, uuid_, varint_,
    list_, set_, map_, tuple_, udt_
) VALUES (
    1,
    'plain', -9000000000, 0x00ff, true, '2024-02-29', 12.50, 0.1,
    1mo2d3ns, 1.5, '192.0.2.1', -7, 300, 'héllo', '13:14:15.5',
    '2024-02-29 13:14:15.500Z', 7e3a1000-c01f-11ee-8000-000000000001, -8, 123e4567-e89b-42d3-a456-426614174000,
    18446744073709551616,
    [3, 1, 3], {'a', 'b'}, {'k': [1, 2]}, (1, 'one'), {street: 'High', zip: 7}
);

CREATE TABLE events (sensor int, seq int, unit text STATIC, value int, PRIMARY KEY (sensor, seq))
    WITH CLUSTERING ORDER BY (seq DESC) AND compaction = {'class': 'TimeWindowCompactionStrategy'};
CREATE INDEX events_by_value ON events (value);

CREATE TABLE totals (id int PRIMARY KEY, n counter);
