// Package restore has the rules for a store that went back in time, by a restore or otherwise: how that is noticed, what
// the fleet takes for known afterwards, and how a node's first hello brings its record up to date. It reaches the store
// only through package state.
//
// Each change by a person has a random id. Each node keeps the latest id that it has heard of, with the phase that it has on record,
// signed by the server for that node alone. When a node shows such a proof of something that the store lacks, the server does all
// that a restore does, once, before it serves that node.
package restore
