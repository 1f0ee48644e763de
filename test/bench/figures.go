package main

import (
	"math"
	"slices"
	"sync"
	"time"
)

func round(x float64) float64 { return math.Round(x*1000) / 1000 }

func seconds(d time.Duration) float64 { return round(d.Seconds()) }

func mib(bytes float64) float64 { return math.Round(bytes/(1<<20)*10) / 10 }

// latency sums up samples, in milliseconds.
type latency struct {
	Count int     `json:"count"`
	P50   float64 `json:"p50"`
	P90   float64 `json:"p90"`
	P99   float64 `json:"p99"`
	Max   float64 `json:"max"`
}

// samples may be added to from many goroutines.
type samples struct {
	mu   sync.Mutex
	took []time.Duration
}

func (s *samples) add(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.took = append(s.took, d)
}

// drain sums the samples up, and forgets them.
func (s *samples) drain() latency {
	s.mu.Lock()
	defer s.mu.Unlock()
	took := s.took
	if s.took = nil; len(took) == 0 {
		return latency{}
	}
	slices.Sort(took)
	at := func(percent int) float64 {
		return math.Round(took[min(len(took)*percent/100, len(took)-1)].Seconds()*1e4) / 10
	}
	return latency{len(took), at(50), at(90), at(99), at(100)}
}
