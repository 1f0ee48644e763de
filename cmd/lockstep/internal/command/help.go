package command

// This file has the paragraphs that end the help of several commands.

// inputHelp is for the commands that read configs.
const inputHelp = `

-f takes a file, a folder, or - for standard input. Repeat the flag to give several, since a
comma does not separate paths.`

// waitHelp is for the commands that can wait for a rollout.
const waitHelp = `

With --wait, the command exits 0 once each pool is updated. That means that every node is done
with the pool's target, and with any rolling reboot or patch. Held nodes do not count, and
neither do offline nodes that the pool ignores. The command exits 1 once a pool halts or
--timeout runs out. It keeps waiting through pauses, soaks, approvals, maintenance windows and a
restart of the server, and says what it waits for. If a pool is updated on its old target, and
its new target is held with ReleaseIncomplete, the command warns and exits 0.

Neither a timeout nor Ctrl-C stops the rollout. Without --wait, --timeout limits the call
itself.`

// failedBeforeHelp is for the commands that make a revision.
const failedBeforeHelp = `

If a pool's new target has failed before, a warning names the nodes and the causes. Those
failures still count against the pool until 'lockstep rollout retry' forgets them.`

// poolFieldsHelp is for the commands that print pools.
const poolFieldsHelp = `

JSON and YAML have the list "pools", beside revision and unplacedCount. A pool has name, target,
current, firstBoot, firstBootMessage, nodeCount, updatedCount, updatingCount, failedCount,
offlineCount, blockedCount, driftedCount, heldCount, maxUnavailable, paused, halted, step,
awaitingApproval, aheadOfBackup, reboot, patch, slots (node, grantTime, phase, phaseTime,
message), message, culprit, spec and conditions (type, status, reason, message).`

// sinceHelp is for the commands that have --since.
const sinceHelp = `

--since takes a length of time, such as 90m or 2d, or a time, such as '2026-05-01 14:30'. A time
with no zone is local.`

// secretChangesHelp is for the commands that change a secret.
const secretChangesHelp = `

JSON and YAML have the list "changes". Each entry has changed, and secret with the fields that
'lockstep secret list' gives.`
