//go:build realhost

package realhost

import (
	"slices"
	"testing"

	"github.com/lockstep-fleet/lockstep/internal/phase"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/test/internal/rig"
)

const (
	napper = "[Service]\nExecStart=/bin/sleep infinity\n"
	// wall leaves a trace if it is stopped by its own file.
	wall   = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\nExecStop=/bin/touch /run/undone\n"
	reread = "actions: [{type: DaemonReload}]"
	// badApp is the file that app.service will not start with.
	badApp = `{path: /etc/app.conf, contents: {source: "data:,bad"}}`
)

// withApp returns a machine that runs app.service, under a policy with a rule for its file and some more.
func withApp(t *testing.T, fileRules, unitRules string) *container {
	f, all := containers(t, 1)
	c := all[0]
	c.define("app.service", service("ExecStartPre=/bin/sh -c '"+picky("app")+"'", "ExecStart=/bin/sleep infinity"))
	c.sh("systemctl daemon-reload; systemctl start app")
	f.Apply(rig.Pool("worker", "rollout: {healthTimeout: 20s}"),
		policy("files: ["+fileRules+"{path: /etc/app.conf, "+restart("app.service")+"}], units: ["+unitRules+"]"))
	return c
}

// undoes applies files and units along with badApp, and checks that the rollback has nothing to complain of.
func (c *container) undoes(files string, entries ...string) {
	c.t.Helper()
	rig.Contains(c.t, c.rollsBack(1, rig.Config("bad", rig.Ignition("storage: {files: ["+files+badApp+"]}, "+units(entries...)))), "app.service")
	events, err := c.Fleet.API.Events(c.t.Context(), &pb.ListEventsRequest{Node: c.Name})
	rig.Must(c.t, err)
	if i := slices.IndexFunc(events, func(e *pb.Event) bool { return e.GetPhase() == phase.RolledBack && e.GetMessage() != "" }); i >= 0 {
		c.t.Errorf("the rollback says: %s", events[i].GetMessage())
	}
	c.expect("systemctl is-active app", "active")
}

func TestARollbackStopsNothingThatWasUpWithoutAFile(t *testing.T) {
	t.Parallel()
	c := withApp(t, "{path: /etc/systemd/system/app.env, "+reread+"}, ",
		"{name: system-db.slice, "+reread+"}, {name: srv-data.mount, "+reread+"}, {name: base.target, "+reread+"}, {name: app.service, "+reread+"}")
	c.define("db@.service", "[Unit]\nPartOf=base.target\n"+napper)
	c.sh("systemctl daemon-reload; systemctl start db@a db@b; mkdir /srv/data; mount -t tmpfs tmpfs /srv/data; echo kept >/srv/data/file")

	c.undoes(`{path: /etc/systemd/system/app.env, contents: {source: "data:,A"}}, `,
		unit("system-db.slice", "[Slice]\nMemoryMax=1G\n"), unit("srv-data.mount", "[Mount]\nWhat=tmpfs\nWhere=/srv/data\nType=tmpfs\n"),
		unit("base.target", "[Unit]\nDescription=base\n"), `{name: app.service, dropins: [{name: a.conf, contents: "[Unit]\nWants=base.target\n"}]}`)
	c.expect("systemctl is-active db@a db@b srv-data.mount | sort -u; cat /srv/data/file", "active\nkept")
}

func TestARollbackStopsNewUnitsByTheirOwnFiles(t *testing.T) {
	t.Parallel()
	rule := ", " + restart("app.service") + "}, "
	c := withApp(t, "{path: /etc/wall.rules"+rule, "{name: app.service"+rule+"{name: wall.service"+rule+"{name: deaf.service"+rule+"{name: w@.service"+rule)

	c.undoes(`{path: /etc/wall.rules, contents: {source: "data:,up"}}, `,
		`{name: app.service, dropins: [{name: a.conf, contents: "[Unit]\nWants=wall.service deaf.service w@1.service w@2.service\nAfter=wall.service deaf.service\n"}]}`,
		unit("wall.service", "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/bin/true\nExecStop=/bin/cp /etc/wall.rules /run/undone\n"),
		unit("deaf.service", "[Service]\nKillSignal=SIGKILL\nExecStart=/bin/sh -c 'trap \"\" TERM; exec sleep infinity'\n"), unit("w@.service", napper))
	c.expect("systemctl is-active wall deaf w@1 w@2 | sort -u; cat /run/undone", "inactive\nup")
}

func TestARollbackStopsNothingByANewName(t *testing.T) {
	t.Parallel()
	const rule = ", " + reread + "}, "
	c := withApp(t, "{path: /etc/systemd/system"+rule, "{name: old.service"+rule+"{name: new.service"+rule+"{name: second.service"+rule+"{name: lockstep.service"+rule)
	c.define("first.service", napper)
	c.Fleet.Roll(rig.Config("bad", rig.Ignition(units(unit("old.service", service("ExecStart=/bin/sleep 12345"), "enabled: true")))))
	c.sh("systemctl daemon-reload; systemctl start first old")
	const processes = "systemctl show -P MainPID first lockstep-node; pgrep -cfx '/bin/sleep 12345'"
	before := c.sh(processes)

	c.rollsBack(1, rig.Config("bad", rig.Ignition("storage: {files: ["+badApp+"], links: ["+
		"{path: /etc/systemd/system/second.service, target: first.service}, {path: /etc/systemd/system/lockstep.service, target: lockstep-node.service}]}, "+
		units(unit("new.service", service("ExecStart=/bin/sleep 12345")+"Alias=old.service\n", "enabled: true")))))
	c.expect(processes, before)
}

func TestARollbackStopsWhatAServiceHasComeToNeed(t *testing.T) {
	t.Parallel()
	c := withApp(t, "", "")
	c.put("/srv/data/db", "kept")
	c.define("web.service", "[Unit]\nRequiresMountsFor=/srv/data\n"+napper+"WorkingDirectory=/srv/data\n")
	c.define("agent.service", "[Service]\nType=oneshot\nExecStart=/bin/false\n") // It stays listed as failed.
	c.sh("systemctl daemon-reload; systemctl start web agent; rm /etc/systemd/system/agent.service; systemctl daemon-reload")
	c.Fleet.Apply(policy("files: [{path: /etc/app.conf, actions: [{type: Restart, restart: {serviceName: web.service}}, {type: Restart, restart: {serviceName: app.service}}]}], " +
		"units: [{name: web.service, " + reread + "}, {name: srv-data.mount, " + reread + "}, {name: wall.service, " + reread + "}, {name: agent.service, " + reread + "}]"))

	c.undoes("", `{name: web.service, dropins: [{name: a.conf, contents: "[Unit]\nRequires=wall.service agent.service\nAfter=wall.service agent.service\n"}]}`,
		unit("srv-data.mount", "[Mount]\nWhat=tmpfs\nWhere=/srv/data\nType=tmpfs\n"), unit("wall.service", wall), unit("agent.service", napper))
	c.expect("systemctl is-active srv-data.mount wall agent | sort -u; ls /run/undone; cat /proc/$(systemctl show -P MainPID web)/cwd/db", "inactive\n/run/undone\nkept")
}

func TestASlowStopDoesNotHoldUpARollback(t *testing.T) {
	t.Parallel()
	rule := ", " + restart("app.service") + "}, "
	c := withApp(t, "", "{name: app.service"+rule+"{name: wall.service"+rule+"{name: agent.service"+rule)
	c.put("/run/slow", "#!/bin/sh\nwhile [ -e /etc/app.conf ]; do sleep 0.1; done\n") // It outlasts the new files.

	c.undoes("", `{name: app.service, dropins: [{name: a.conf, contents: "[Unit]\nWants=wall.service agent.service\nAfter=wall.service agent.service\n"}]}`,
		unit("wall.service", wall), unit("agent.service", napper+"ExecStop=/bin/sh /run/slow\n"))
	c.expect("systemctl is-active wall agent | sort -u; ls /run/undone", "inactive\n/run/undone")
}

func TestARemovedMountWaitsForItsTurn(t *testing.T) {
	t.Parallel()
	c := withApp(t, "", "{name: app.service, "+restart("app.service")+"}, "+
		"{name: srv-data.mount, actions: [{type: Restart, restart: {serviceName: app.service}}, {type: Restart, restart: {serviceName: srv-data.mount}}]}")
	c.Fleet.Roll(rig.Config("data", rig.Ignition(units(unit("srv-data.mount", "[Mount]\nWhat=tmpfs\nWhere=/srv/data\nType=tmpfs\n")))))
	c.put("/etc/systemd/system/app.service.d/a.conf", "[Service]\nWorkingDirectory=/srv/data\n")
	c.sh("systemctl daemon-reload; systemctl restart app; rm /etc/systemd/system/app.service.d/a.conf") // It lets go at its next start.
	drop(c.Fleet, "data")
	c.expect("systemctl is-active app srv-data.mount", "active\ninactive")
}

func TestARemovedUnitIsStoppedByItsOwnFile(t *testing.T) {
	t.Parallel()
	c := withApp(t, "", "{name: wall.service, "+restart("wall.service")+"}")
	c.Fleet.Roll(rig.Config("wall", rig.Ignition(units(unit("wall.service", wall)))))
	drop(c.Fleet, "wall")
	c.expect("systemctl is-active wall; ls /run/undone", "inactive\n/run/undone")
}

func TestASocketThatWasMaskedListensAgainAfterARollback(t *testing.T) {
	t.Parallel()
	c := withApp(t, "", "{name: api.service, "+restart("api.service")+"}, {name: api.socket, "+restart("api.service")+"}")
	c.put("/usr/lib/systemd/system/api.service", napper)
	c.put("/usr/lib/systemd/system/api.socket", "[Socket]\nListenStream=127.0.0.1:7007\n")
	c.sh("systemctl daemon-reload; systemctl start api.socket; systemctl start api")

	c.undoes("", "{name: api.service, mask: true}", "{name: api.socket, mask: true}")
	c.expect("systemctl is-active api; ss -Hltn | grep -c :7007", "active\n1")
}

func TestARollbackRunsAJobAgainThatHasARival(t *testing.T) {
	t.Parallel()
	c := withApp(t, "{path: /etc/job.conf, "+restart("job.service")+"}, ", "")
	c.define("rival.service", napper)
	c.define("job.service", "[Unit]\nConflicts=rival.service\n[Service]\nType=oneshot\nExecStart=/bin/sh -c 'cat /etc/job.conf >/run/job'\n")
	c.put("/etc/job.conf", "old")
	c.sh("systemctl daemon-reload; systemctl start rival")

	c.undoes(`{path: /etc/job.conf, contents: {source: "data:,new"}}, `)
	c.expect("systemctl is-active rival; cat /run/job", "active\nold")
}

// needsPrep is the part of a unit's entry that has it depend on prep.service, which is then wall.
const needsPrep = `dropins: [{name: a.conf, contents: "[Unit]\nRequires=prep.service\nAfter=prep.service\n"}]`

func TestARollbackBringsBackWhatStoppedWithANewUnit(t *testing.T) {
	t.Parallel()
	c := withApp(t, "", "")
	c.define("db.service", napper+"RuntimeDirectory=db\n")
	c.define("slow.service", "[Unit]\nPartOf=db.service\n"+napper+"ExecStop=/bin/sleep 3\n")
	c.define("client.service", waitsFor("db"))
	c.sh("systemctl daemon-reload; systemctl start db slow client")
	c.Fleet.Apply(policy("files: [{path: /etc/app.conf, actions: [{type: Restart, restart: {serviceName: client.service}}, " +
		"{type: Restart, restart: {serviceName: db.service}}, {type: Restart, restart: {serviceName: app.service}}]}], " +
		"units: [{name: db.service, " + reread + "}, {name: prep.service, " + reread + "}]"))

	c.undoes("", "{name: db.service, "+needsPrep+"}", unit("prep.service", wall))
	c.expect("systemctl is-active db slow client | sort -u; ls /run/undone", "active\n/run/undone")
}

func TestRemovingUnitsFailsNoSoundUpdate(t *testing.T) {
	t.Parallel()
	rule := ", " + restart("stack.target") + "}, "
	c := withApp(t, "", "{name: stack.target"+rule+"{name: web.service"+rule+"{name: srv-data.mount"+rule+"{name: moved.service"+rule+
		"{name: audit.service, "+restart("audit.service")+"}")
	const member = "[Unit]\nPartOf=stack.target\n"
	target := unit("stack.target", "[Unit]\nWants=web.service\n")
	c.Fleet.Roll(rig.Config("stack", rig.Ignition(units(target, unit("web.service", member+napper+"WorkingDirectory=/srv/data\n"),
		unit("srv-data.mount", member+"[Mount]\nWhat=tmpfs\nWhere=/srv/data\nType=tmpfs\n"), unit("moved.service", member+napper)))))
	c.put("/usr/lib/systemd/system/audit.service", "[Unit]\nRefuseManualStop=yes\n"+napper)
	c.sh("systemctl daemon-reload; systemctl start audit moved")
	c.put("/etc/moved.text", member+napper)
	c.put("/etc/systemd/system-generators/mover", "#!/bin/sh\ncp /etc/moved.text $1/moved.service\n")

	t.Log("a mount that is in use, a service that moves to a generator, and one that refuses to be stopped")
	c.Fleet.Roll(rig.Config("stack", rig.Ignition(units(target, unit("web.service", member+napper), "{name: audit.service, mask: true}"))))
	c.expect("systemctl is-active web moved srv-data.mount audit | xargs", "active active inactive inactive")
}
