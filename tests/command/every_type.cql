-- Every type, at its edges, with cells of mixed ages. Run in a keyspace of its own.
CREATE TYPE place (name text, "Floor" int, spot frozen<tuple<double, double>>);
CREATE TABLE every_type (
    k int, c text, shared text STATIC, shared_list list<int> STATIC,
    a ascii, big bigint, bytes blob, flag boolean, day date, exact decimal, d double, span duration, f float,
    address inet, small smallint, words text, clock time, at timestamp, tu timeuuid, tiny tinyint, id uuid,
    huge varint, l list<text>, s set<timestamp>, m map<int, text>, pair tuple<int, text, duration>,
    home place, trips list<frozen<place>>, nested frozen<map<frozen<set<int>>, frozen<list<double>>>>,
    "Mixed Case" text,
    PRIMARY KEY (k, c)
);
INSERT INTO every_type (k, c, shared, shared_list, a, big, bytes, flag, day, exact, d, span, f, address, small, words,
        clock, at, tu, tiny, id, huge, l, s, m, pair, home, trips, nested, "Mixed Case")
    VALUES (1, 'plain', 'static', [7, 7], 'abc', 9007199254740993, 0xcafe, true, '2026-01-31', 1.500, 0.1, 1y2mo3d4h5ns, 0.1,
        '2001:db8::1', 300, 'Zoë, "quoted" \ and
a second line', '18:30:00.000000001', '2026-01-31 18:30:00.250+0000', 50554d6e-29bb-11e5-b345-feff819cdc9f, 1,
        123e4567-e89b-42d3-a456-426614174000, 123456789012345678901234567890, ['b', 'it''s', '', 'null', 'b'],
        {'2026-01-01 00:00:00+0000', 0}, {2: 'two', -1: '{"x": [1]}'}, (1, null, 5m),
        {name: 'a', "Floor": 2, spot: (1.5, -2.5)}, [{name: 'b'}], {{2, 1}: [NaN, 1e300]}, '=1+1')
    USING TIMESTAMP 1000 AND TTL 100000;
UPDATE every_type USING TIMESTAMP 2000 SET l = l + ['later'], m[3] = 'three', home.name = 'renamed', small = -300
    WHERE k = 1 AND c = 'plain';
UPDATE every_type USING TIMESTAMP 1000 AND TTL 100000 SET l = l + ['last'] WHERE k = 1 AND c = 'plain';
INSERT INTO every_type (k, c, a, big, bytes, flag, day, exact, d, span, f, words, at, tiny, huge, "Mixed Case")
    VALUES (1, '', '', -9223372036854775808, 0x, false, '-5877641-06-23', 1E+30, NaN, -1ms, -Infinity, '', -1, -128, -1, ' NA ')
    USING TIMESTAMP 3000;
INSERT INTO every_type (k, c, day, exact, d, f, words, at, "Mixed Case", home)
    VALUES (2, 'NULL', '+5881580-07-11', -0.000000000000000000001, -0.0, 1.4E-45, 'NA', 9223372036854775807, '007', {"Floor": 1})
    USING TIMESTAMP 4000 AND TTL 200000;
INSERT INTO every_type (k, shared) VALUES (3, 'only statics') USING TIMESTAMP 5000;
INSERT INTO every_type (k, c) VALUES (4, 'only a key');
CREATE TABLE counts (k int, c int, total counter STATIC, hits counter, misses counter, PRIMARY KEY (k, c));
UPDATE counts SET total = total + 9, hits = hits + 5 WHERE k = 1 AND c = 1;
UPDATE counts SET hits = hits + 0, misses = misses - 2 WHERE k = 1 AND c = 2;
