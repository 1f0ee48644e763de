// Package resource compares a machine with what a spec asks of it, and moves it from one to the other and back.
//
// A plan is worked out from the spec and from the machine as it would be without Lockstep, which the ledger remembers, so the
// configs that came before leave no trace. It holds the state before and after for all that differs, so applying it, or its
// reverse, ends in the same place from wherever a crash left off. Making a plan changes nothing but the daemon's own blobs.
//
// Units, masks and enablement are planned as paths, so each path has one owner. A replaced file keeps its old SELinux label until
// the last file is written. The reverse of a plan remakes a directory that has gone, and follows a directory that root has moved
// behind a link.
//
// The test in trace_test.go gives a random sandbox three random configs, whose paths clash with each other and with the sandbox's
// packages. After each config, the sandbox must equal one that was given that config alone, extended attributes included. A
// rollback must leave it as it was, and with no config it must be as it began. Nothing may fail that the plan has accepted. It
// runs 25 seeds, and more with:
//
//	go test ./client/node/internal/resource -run NoTrace -seeds 2000 -timeout 2h
package resource
