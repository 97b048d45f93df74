// Command linearizable asks porcupine whether a history of reads and conditional writes is linearizable.
//
// It reads one operation as JSON from each line of standard input. Every register starts at 0.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

type operation struct {
	Key int
	// A read has neither.
	Expected, New *int64
	// What the register held, which is Expected if the write applied. It is nil if no answer came.
	Found          *int64
	Sent, Answered int64
}

func step(state, input, _ interface{}) (bool, interface{}) {
	value, op := state.(int64), input.(operation)
	if op.Found != nil && *op.Found != value {
		return false, value
	}
	if op.Expected != nil && *op.Expected == value {
		return true, *op.New
	}
	return true, value
}

func main() {
	histories := map[int][]porcupine.Operation{}
	for input := json.NewDecoder(os.Stdin); ; {
		var op operation
		if err := input.Decode(&op); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		if op.Found == nil {
			// It may take effect at any later time, which includes after everything else.
			op.Answered = math.MaxInt64
		}
		histories[op.Key] = append(histories[op.Key], porcupine.Operation{Input: op, Call: op.Sent, Return: op.Answered})
	}
	model := porcupine.Model{Init: func() interface{} { return int64(0) }, Step: step}
	for key, history := range histories {
		if verdict := porcupine.CheckOperationsTimeout(model, history, time.Minute); verdict != porcupine.Ok {
			fmt.Printf("register %d: %s\n", key, verdict)
			return
		}
	}
	fmt.Printf("%d registers are linearizable\n", len(histories))
}
