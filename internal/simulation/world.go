// Package simulation is the seeded scheduler of the deterministic simulation, and the terms between its two halves.
//
// The nodes are in client/node/simulated, and the servers, the faults and the checks in server/internal/simulation, because
// neither half may import the other's internals. No program links any of them.
package simulation

import (
	"container/heap"
	"fmt"
	"math/rand/v2"
	"time"
)

// Epoch is the time at which every world begins.
var Epoch = time.Date(2030, time.January, 7, 0, 0, 0, 0, time.UTC)

// World runs events one at a time, in an order that follows from its seed alone.
type World struct {
	*rand.Rand
	// Now is the true time since the Epoch.
	Now time.Duration
	// Faulty says whether faults still happen.
	Faulty bool
	// Trace takes a line for all that happens, unless it is nil.
	Trace func(line string)
	// Violation is the first broken promise. It ends the run.
	Violation string

	queue events
	added int
}

// NewWorld returns one in which faults happen.
func NewWorld(seed uint64) *World { return &World{Rand: rand.New(rand.NewPCG(seed, 0)), Faulty: true} }

// After schedules an event. Those of one moment run in the order in which they were scheduled.
func (w *World) After(d time.Duration, run func()) {
	w.added++
	heap.Push(&w.queue, &event{w.Now + max(d, 0), w.added, run})
}

// Step runs the next event, and says whether the run can go on.
func (w *World) Step() bool {
	if len(w.queue) == 0 || w.Violation != "" {
		return false
	}
	next := heap.Pop(&w.queue).(*event)
	w.Now = next.at
	next.run()
	return true
}

// Within returns a random time up to a limit.
func (w *World) Within(limit time.Duration) time.Duration {
	return time.Duration(w.Int64N(int64(limit) + 1))
}

// OneIn is true once in so many times.
func (w *World) OneIn(n int) bool { return w.IntN(n) == 0 }

// Fault is OneIn for as long as faults happen.
func (w *World) Fault(n int) bool { return w.Faulty && w.OneIn(n) }

// Logf adds a line to the trace.
func (w *World) Logf(who, format string, args ...any) {
	if w.Trace != nil {
		w.Trace(fmt.Sprintf("%9.3fs %-8s ", w.Now.Seconds(), who) + fmt.Sprintf(format, args...))
	}
}

// Violatef reports a broken promise.
func (w *World) Violatef(format string, args ...any) {
	if w.Violation == "" {
		w.Violation = fmt.Sprintf(format, args...)
		w.Logf("CHECK", "%s", w.Violation)
	}
}

// Pick returns one of some things at random.
func Pick[T any](w *World, things ...T) T { return things[w.IntN(len(things))] }

type event struct {
	at    time.Duration
	order int
	run   func()
}

type events []*event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(*event)) }

func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].order < e[j].order
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}
