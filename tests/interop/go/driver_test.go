// Package interop tests gocql, on its default settings.
package interop

import (
	"bytes"
	"cmp"
	"math/big"
	"net"
	"os"
	"os/exec"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	gocql "github.com/apache/cassandra-gocql-driver/v2"
	"gopkg.in/inf.v0"
)

const insert = "INSERT INTO events (sensor, seq, value) VALUES (?, ?, ?)"

func connect(t *testing.T) *gocql.Session {
	t.Helper()
	cluster := gocql.NewCluster("127.0.0.1:" + os.Getenv("INTEROP_PORT"))
	cluster.Keyspace = "go"
	// Without the variable this is 0, and the driver picks.
	cluster.ProtoVersion, _ = strconv.Atoi(os.Getenv("INTEROP_PINNED_PROTOCOL"))
	session, err := cluster.CreateSession()
	check(t, err)
	t.Cleanup(session.Close)
	return session
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func eventually(t *testing.T, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !holds(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("it never came true")
		}
	}
}

func ints(t *testing.T, rows *gocql.Iter) (found []int) {
	t.Helper()
	for value := 0; rows.Scan(&value); {
		found = append(found, value)
	}
	check(t, rows.Close())
	return found
}

func TestProtocolVersion(t *testing.T) {
	clients := connect(t).Query("SELECT protocol_version FROM system_views.clients").Iter()
	expect(t, strconv.Itoa(ints(t, clients)[0]), cmp.Or(os.Getenv("INTEROP_PINNED_PROTOCOL"), "5"))
}

func TestVectorAndValueOfManySegments(t *testing.T) {
	session := connect(t)
	check(t, session.Query("CREATE TABLE large (id int PRIMARY KEY, v vector<float, 2>, value blob)").Exec())
	vector, value := []float32{1, 2.5}, bytes.Repeat([]byte("lastn"), 140_000)
	check(t, session.Query("INSERT INTO large (id, v, value) VALUES (1, ?, ?)", vector, value).Exec())
	var foundVector []float32
	var foundValue []byte
	check(t, session.Query("SELECT v, value FROM large").Scan(&foundVector, &foundValue))
	expect(t, []any{foundVector, bytes.Equal(foundValue, value)}, []any{vector, true})
}

func TestSchemaMetadata(t *testing.T) {
	session := connect(t)
	keyspace, err := session.KeyspaceMetadata("go")
	check(t, err)
	events := keyspace.Tables["events"]
	expect(t, events.PartitionKey[0].Name, "sensor")
	expect(t, events.ClusteringColumns[0].ClusteringOrder, "desc")
	expect(t, events.Columns["unit"].Kind, gocql.ColumnStatic)
	expect(t, keyspace.Tables["every_type"].Columns["map_"].Type.Type(), gocql.TypeMap)
	expect(t, keyspace.UserTypes["address"].FieldNames, []string{"street", "zip"})

	check(t, session.Query("ALTER TABLE events ADD note text").Exec())
	eventually(t, func() bool {
		keyspace, err := session.KeyspaceMetadata("go")
		return err == nil && keyspace.Tables["events"].Columns["note"] != nil
	})
}

func TestEveryType(t *testing.T) {
	type address struct {
		Street string `cql:"street"`
		Zip    int    `cql:"zip"`
	}
	uuid := func(text string) gocql.UUID {
		parsed, err := gocql.ParseUUID(text)
		check(t, err)
		return parsed
	}
	values := map[string]any{
		"ascii_":     "plain",
		"bigint_":    int64(-9_000_000_000),
		"blob_":      []byte{0, 255},
		"boolean_":   true,
		"date_":      time.Date(2024, 2, 29, 0, 0, 0, 0, time.UTC),
		"decimal_":   inf.NewDec(1250, 2),
		"double_":    0.1,
		"duration_":  gocql.Duration{Months: 1, Days: 2, Nanoseconds: 3},
		"float_":     float32(1.5),
		"inet_":      net.IPv4(192, 0, 2, 1).To4(),
		"int_":       int32(-7),
		"smallint_":  int16(300),
		"text_":      "héllo",
		"time_":      13*time.Hour + 14*time.Minute + 15500*time.Millisecond,
		"timestamp_": time.Date(2024, 2, 29, 13, 14, 15, 500_000_000, time.UTC),
		"timeuuid_":  uuid("7e3a1000-c01f-11ee-8000-000000000001"),
		"tinyint_":   int8(-8),
		"uuid_":      uuid("123e4567-e89b-42d3-a456-426614174000"),
		"varint_":    new(big.Int).Lsh(big.NewInt(1), 64),
		"list_":      []int{3, 1, 3},
		"set_":       []string{"a", "b"},
		"map_":       map[string][]int{"k": {1, 2}},
		"udt_":       address{"High", 7},
	}
	session := connect(t)
	// gocql takes one variable for each part of a tuple.
	check(t, session.Query("UPDATE every_type SET tuple_ = (?, ?) WHERE id = 2", 1, "one").Exec())
	for id := 1; id <= 2; id++ {
		number, name := 0, ""
		check(t, session.Query("SELECT tuple_ FROM every_type WHERE id = ?", id).Scan(&number, &name))
		expect(t, []any{number, name}, []any{1, "one"})
	}
	for column, value := range values {
		check(t, session.Query("UPDATE every_type SET "+column+" = ? WHERE id = 2", value).Exec())
		for id := 1; id <= 2; id++ {
			found := reflect.New(reflect.TypeOf(value))
			check(t, session.Query("SELECT "+column+" FROM every_type WHERE id = ?", id).Scan(found.Interface()))
			expect(t, found.Elem().Interface(), value)
		}
	}
}

func TestPaging(t *testing.T) {
	session := connect(t)
	var sequence []int
	for seq := 249; seq >= 0; seq-- {
		check(t, session.Query(insert, 1, seq, 0).Exec())
		sequence = append(sequence, seq)
	}
	rows := session.Query("SELECT seq FROM events WHERE sensor = ?", 1).PageSize(100).Iter()
	expect(t, rows.NumRows(), 100)
	expect(t, ints(t, rows), sequence)
}

func TestBatches(t *testing.T) {
	session := connect(t)
	check(t, session.Batch(gocql.LoggedBatch).Query(insert, 2, 1, 10).Query(insert, 2, 2, 20).Exec())
	expect(t, ints(t, session.Query("SELECT value FROM events WHERE sensor = 2").Iter()), []int{20, 10})

	current := map[string]any{}
	conditional := "UPDATE events SET value = 0 WHERE sensor = 2 AND seq = 1 IF value = ?"
	applied, _, err := session.Batch(gocql.LoggedBatch).Query(conditional, 99).MapExecCAS(current)
	check(t, err)
	expect(t, []any{applied, current["value"]}, []any{false, 10})

	raise := "UPDATE totals SET n = n + ? WHERE id = 1"
	check(t, session.Batch(gocql.CounterBatch).Query(raise, 2).Query(raise, 3).Exec())
	expect(t, ints(t, session.Query("SELECT n FROM totals").Iter()), []int{5})
}

func TestTracing(t *testing.T) {
	session := connect(t)
	var trace strings.Builder
	tracer := gocql.NewTraceWriter(session, &trace)
	// gocql reads the trace once, at once, and Cassandra may not have written it by then.
	eventually(t, func() bool {
		check(t, session.Query("SELECT * FROM events WHERE sensor = 1 LIMIT 10").Trace(tracer).Exec())
		return strings.Contains(trace.String(), "Read ")
	})
}

func TestRestart(t *testing.T) {
	session := connect(t)
	value := 0
	read := func() error { return session.Query("SELECT value FROM events WHERE sensor = ?", 3).Scan(&value) }
	check(t, session.Query(insert, 3, 1, 30).Exec())
	check(t, read())
	check(t, exec.Command(os.Getenv("INTEROP_CONTROL"), "restart").Run())
	value = 0
	eventually(t, func() bool { return read() == nil })
	expect(t, value, 30)
}
