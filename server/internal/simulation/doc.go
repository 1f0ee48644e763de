// Package simulation is a test: the real rollout core, records and node steps, under a seeded scheduler that injects faults.
//
//	go test ./server/internal/simulation -seeds 2000     the seeds from 1 on
//	go test ./server/internal/simulation -seed 1234 -v   one seed, with its whole trace
//
// What it stands in for is etcd, gRPC, the goroutines around that code, and the machines.
//
// It also runs the real leader, session rules and operator's commands, all in one thread. It has no Kubernetes, and renders
// nothing. A failure prints its seed and the end of its trace.
//
// # Faults
//
// A seed is two servers, two pools with random policies, and two or three nodes under 10 to 30 s of faults. One seed in thirty
// has four to six nodes, and two minutes.
//
//   - Messages are lost, repeated or late, and an old stream goes on beside a new one.
//   - Nodes are killed or lose power at every write, freeze, fill their disks, are copied or reinstalled, have failing hooks, and
//     drift.
//   - Configs fail their health check, refuse new connections, stop the daemon, panic the kernel, or leave a service down past
//     the rollback.
//   - In half of the seeds, packages get new versions at any moment, some of which fail to install or fail a health check. The
//     mirror drops old versions, and patches are started, cancelled and undone.
//   - In a third of the seeds, nodes get new values, labels and secrets. Some fail a health check, and some alter nothing.
//   - Servers are killed, freeze, lag and have their clocks jump, and a leader is deposed without knowing it. A backup or an old
//     copy of the store is put back at a random moment.
//   - Operators set new and old targets in any phase, change policies, move nodes between pools, and run every command on a
//     rollout or a node.
//
// # Checks
//
// After each event, the simulation checks P1, P2, P3, P6 and P7 of docs/reference/promises.md against the machines as they really
// are. It also checks that:
//
//   - Each grant keeps every limit of the policy, in the store as it is when the grant commits, and the rosters that decisions
//     read match a recount.
//   - No two nodes of a rollout are granted different versions of a package.
//   - No step is passed by a node that has nothing to upgrade, or that the change does not alter.
//   - No node is granted, or counts as having, any value or secret but those last set for it, and no restore brings an older
//     secret back.
//   - No node counts as done while its list lacks a revoked key, and a restore loses no revoke or unrevoke that any machine has
//     heard of. The machines have no files of keys.
//   - Once the faults stop, every node is in service on its target within 30 minutes. The operator touches no machine, and frees
//     only the slot of a copy that was scrapped.
//
// This command shows that the simulation can fail. It cuts each safeguard in safeguards_test.go out of the source in turn, such
// as the wait for a receipt, and the simulation must find the violation each time:
//
//	go test ./server/internal/simulation -tags external -run Safeguard -v
package simulation
