// Package service is the daemon's systemd unit, which `lockstep-node install` and first boot write, and the package has a copy of.
package service

import (
	"fmt"
	"strings"
)

// The units that Lockstep has on a machine.
const (
	Daemon = "lockstep-node.service"
	// Early makes the files match the system that booted, and switches them at shutdown when the OS changes.
	Early = "lockstep-early.service"
	// GuardTimer starts Guard, which rolls an update back when the daemon does not run.
	GuardTimer = "lockstep-guard.timer"
	Guard      = "lockstep-guard.service"
	// Flush is transient. It freezes and thaws /boot, so that GRUB can read what was written there.
	Flush = "lockstep-flush.service"
)

// Units lists them.
var Units = []string{Daemon, Early, GuardTimer, Guard, Flush}

// Executable is where the daemon is put on a machine that does not come with it.
const Executable = "/usr/local/bin/lockstep-node"

// Unit returns the daemon's unit for a command line.
//
// It does not wait for the network: a daemon that a config has cut off must run, to undo that config.
func Unit(command ...string) string {
	words := make([]string, len(command))
	for i, word := range command {
		words[i] = quote(word)
	}
	return fmt.Sprintf(`[Unit]
Description=Lockstep node daemon
RequiresMountsFor=/var/lib/lockstep
StartLimitIntervalSec=0

# It is not confined: a config may change any file, account or unit, and hooks and the OS's tools would inherit every limit.
[Service]
Type=notify
ExecStart=%s
Restart=always
RestartSec=2
WatchdogSec=2min
TimeoutStopSec=10
KillMode=mixed
OOMScoreAdjust=-900

[Install]
WantedBy=multi-user.target
`, strings.Join(words, " "))
}

// quote makes systemd take a word as it is.
func quote(word string) string {
	word = strings.NewReplacer("%", "%%", "$", "$$").Replace(word)
	if word == "" || strings.ContainsFunc(word, func(r rune) bool { return r <= ' ' || strings.ContainsRune(`"'\;`, r) }) {
		return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`).Replace(word) + `"`
	}
	return word
}
