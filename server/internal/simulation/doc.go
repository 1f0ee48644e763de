// Package simulation is a test: the real rollout core, records and node steps, under a seeded scheduler that injects faults.
//
//	go test ./server/internal/simulation -seeds 2000     the seeds from 1 on
//	go test ./server/internal/simulation -seed 1234 -v   one seed, with its whole trace
//
// What it stands in for is etcd, gRPC, the goroutines around that code, and the machines.
package simulation
