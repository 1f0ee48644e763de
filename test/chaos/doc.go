// Package chaos rolls changes out over real processes while it kills, freezes and partitions them, and then judges the
// run by what the nodes logged. Its tests have the build tag external.
//
// It runs three etcd members, three servers and 50 sandbox nodes, and rolls out one rebooting change after another with
// maxUnavailable 5. Every 1 to 5 s it begins one of 11 kinds of fault, which lasts 1 to 10 s. A fault is SIGKILL or SIGSTOP of a
// member, a server or a node, or a partition between nodes and servers, servers and etcd, or a member and its peers. Faults
// overlap, so etcd loses its majority at times. A partition is a TCP proxy that holds all bytes back and delivers them late.
//
// The test fails unless every rollout finishes, the nodes' own hooks never show more than 5 nodes out, and each phase for which a
// node logged a receipt is on record exactly once. The seed fixes the faults, but not how the processes interleave. CI runs it
// for one minute.
package chaos
