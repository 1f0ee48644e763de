package resource_test

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host"
)

// lacking is a machine with no programs but those that are files of the sandbox.
type lacking struct{ host.Programs }

func (lacking) Has(string) bool { return false }

func inlined(path, text, more string) string {
	return fmt.Sprintf("storage: {files: [{path: %s, contents: {inline: %q}, %s}]}", path, text, more)
}

func TestARemovalFollowsTheRuleOfTheConfigThatIsLeft(t *testing.T) {
	r := newRig(t)
	r.does(r.update(native(inlined("/etc/app.conf", "one", "on_change: [{reload: app}]"))), "reload, reload app.service")
	r.does(r.update(native(inlined("/etc/app.conf", "one", "on_change: [{restart: app}]"))), "unchanged")
	r.does(r.update(""), "restart, restart app.service")
}

func TestUnitsStartRestartAndStopByThemselves(t *testing.T) {
	r := newRig(t)
	app := func(wanter, more string) string {
		return native(units(fmt.Sprintf(`{name: app.service, enabled: true, contents: "%s[Install]\nWantedBy=%s\n"}`, more, wanter)))
	}
	r.does(r.update(app("multi-user.target", "")), "restart, restart app.service")
	r.does(r.update(app("multi-user.target", `[Unit]\n`)), "restart, restart app.service?")
	if p := r.update(""); !slices.Equal(p.Removed, []string{"app.service"}) {
		t.Errorf("the plan stops %v", p.Removed)
	}
	r.does(r.update(app("shutdown.target", "")), "restart, restart app.service?")
}

func TestWhatARuleNamesMustExistAndWhatTheTableNamesNeedNot(t *testing.T) {
	r := newRig(t)
	r.Programs, r.AssumedUnit = lacking{r.Programs}, ""
	r.blocked(native(inlined("/etc/a", "", "check: [checker]")), "needs the program checker")
	r.blocked(native(inlined("/etc/a", "", "on_change: [{run: [helper]}]")), "runs helper")
	r.blocked(native(inlined("/etc/a", "", "on_change: [{restart: nosuch}]")), "names nosuch.service")

	p := r.update(native(inlined("/etc/ssh/sshd_config.d/a.conf", "", "")))
	r.does(p, "reload")
	r.must(r.RunChecks(t.Context(), p))

	t.Log("a program may come with the config, and go with it")
	r.does(r.update(native(inlined("/usr/local/bin/helper", "", "mode: 0755, on_change: [{run: [helper]}]"))), "restart, run helper")
	p = r.update("")
	r.must(r.RunProgram(t.Context(), p, p.Actions[0]))
	r.want("/var/log/sandbox.log", "")
}

func TestACommandThatNamesARemovedFileIsLeftOut(t *testing.T) {
	r := newRig(t)
	config := native(inlined("/etc/a", "", "check: [lint, /etc/a], on_change: [{run: [load, /etc/a]}, {run: [flush]}]"))
	for _, sections := range []string{config, ""} {
		p := r.update(sections)
		r.must(r.RunChecks(t.Context(), p))
		for _, action := range p.Actions {
			r.must(r.RunProgram(t.Context(), p, action))
		}
	}
	if log, _ := os.ReadFile(r.root + "/var/log/sandbox.log"); string(log) != "check lint /etc/a\nrun load /etc/a\nrun flush\nrun flush\n" {
		t.Errorf("the log is %q", log)
	}
}

func TestASysctlGetsItsValueBack(t *testing.T) {
	r := newRig(t)
	const value = "/proc/sys/vm/swappiness"
	config := func(text string) string { return native(inlined("/etc/sysctl.d/a.conf", text, "")) }
	r.file(value, "60\n")
	r.file("/proc/sys/kernel/modules_disabled", "0\n")
	r.does(r.update(config("vm.swappiness = 10\n")), "restart, restart systemd-sysctl.service?")
	r.file(value, "10\n") // The action has done this.

	p := r.install(config("# none\n"))
	r.switchTo(p)
	r.want(value, "0644 0:0 60\n")
	r.switchTo(p.Reverse())
	r.want(value, "0644 0:0 10\n")

	t.Log("where no value could come back, the cost is a reboot")
	r.does(r.install(config("vm.swappiness = 10\nkernel.modules_disabled = 1\n")), "reboot, restart systemd-sysctl.service?")
	r.ledger.Live = nil
	r.does(r.install(""), "reboot, restart systemd-sysctl.service?")
}
