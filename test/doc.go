// Package test holds the black-box tests. They build the real binaries, run them as processes on loopback, and judge by
// what a user would see: output, exit codes, files, and what the nodes' own hooks logged.
//
// # The promises
//
// These tests hold the promises of docs/reference/promises.md:
//
//   - P1 to P7 each have a test of their name in promises_test.go. The simulation and the chaos test come on top of those, and
//     for P7 the containers, the VMs, and client/node/disk_test.go, which fills the disk at each write of the journal.
//   - P8 has the property test in client/node/internal/resource, and a comparison with the real Ignition.
//   - P9 has surprise_test.go. restore_test.go loses the server's disk in mid-rollout, and snapshot_test.go puts an old copy of
//     the store back.
//   - For the keys of P10, keys_test.go covers kinds of files, links, dropped keys and unrevoking. realhost/keys_test.go revokes
//     a key while pools are halted or paused and nodes are held, updating or off. It tries to log in to a real sshd after that,
//     and after a rollback, an undo, a restore and a first boot.
//   - For the secrets of P10, secrets_test.go plants a marker in each place where a secret can be. It looks for the markers in
//     the answer to every call that a viewer may make, and in the metrics, the server's log and files, the support bundle and
//     Markdown. It fails on a call or a field that no one has classed. A node's own log and state have what its hooks print, and
//     are for root.
//
// # The checks
//
//   - Static: go vet, golangci-lint, shellcheck, buf lint and buf breaking. Stale generated code fails, and "buf generate" renews
//     it.
//   - "go test ./...": all that needs only Go. That includes the import rules in imports_test.go, every call against every
//     identity, and the fuzz inputs that are kept in testdata/fuzz. It skips the slow tests, which LOCKSTEP_LONG=1 adds. CI sets
//     that for all that follows.
//   - With "-race -tags external": the same, less a few packages that start no goroutine and some long tests that repeat others,
//     which then run without the detector.
//     It adds the real grpcurl, promtool, Prometheus, Chromium, curl and jq, a short chaos test, and the last release's daemon,
//     built from git.
//   - With "-tags memory": the worst inputs, from 50 callers at once.
//   - The simulation, with 2,000 seeds and with each safeguard cut out in turn.
//   - "test/realhost/run -short": the containers. CI repeats those of "-core" on Debian 12 and 14.
//   - The demo as an ordinary user, and real files against MCO's and Butane's results if that corpus is there.
//
// "go test ./server/internal/rollout -update" rewrites the expected output of the rollout scenarios for review.
//
// A longer comparison of forecasts with what nodes then do is:
//
//	LOCKSTEP_LONG=1 go test ./test -run TestNodesDoWhatPlanForecast -plan.seed 2 -plan.rounds 250
//
// # The manual
//
// Tests run the manual's shell blocks word for word. On sandbox nodes they change only addresses and the README's folder in /tmp,
// and gh is a stand-in. Blocks with sudo run in containers. internal/manual/runners.go says which test has which block, and why a
// few are not run. Other tests check each link, and each command and flag in inline code.
//
// # Releases
//
// testdata/releases has a store, a backup, a node in mid-update and the API as each release made them. A test opens them all, and
// buf breaking holds the API against each. At a release, add a folder with this command, and never change it afterwards:
//
//	go test ./test -run KeepThisRelease -keep-release NAME
package test
