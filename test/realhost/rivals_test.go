//go:build realhost

package realhost

import "testing"

const (
	// wantsNew is an entry that has app.service pull in new.service.
	wantsNew = `{name: app.service, dropins: [{name: a.conf, contents: "[Unit]\nWants=new.service\n"}]}`
	// holder stands for a service that listens on a port. It dies if another has that.
	holder = "[Service]\nExecStart=/usr/bin/flock --nonblock /run/port sleep infinity\n"
)

// waitsFor is the text of a service that does not finish starting before another, which has a RuntimeDirectory=, runs.
func waitsFor(other string) string {
	return "[Unit]\nAfter=" + other + ".service\n" + napper + "ExecStartPre=/bin/sh -c 'until [ -d /run/" + other + " ]; do sleep 0.2; done'\n"
}

func TestARollbackBringsBackTheRivalOfANewUnit(t *testing.T) {
	t.Parallel()
	c := withApp(t, "", "{name: app.service, "+reread+"}, {name: new.service, "+reread+"}")
	c.define("named.service", napper)
	c.define("naming.service", "[Unit]\nConflicts=new.service\n"+napper)
	c.sh("systemctl daemon-reload; systemctl start named naming")

	c.undoes("", wantsNew, unit("new.service", "[Unit]\nConflicts=named.service\n"+napper))
	c.expect("systemctl is-active named naming new | xargs", "active active inactive")
}

func TestARivalWaitsForANewUnitThatStopsLast(t *testing.T) {
	t.Parallel()
	c := withApp(t, "", "{name: app.service, "+reread+"}, {name: new.service, "+reread+"}, {name: web.service, "+reread+"}")
	c.define("old.service", holder)
	c.define("web.service", napper)
	c.sh("systemctl daemon-reload; systemctl start old web")

	c.undoes("", wantsNew, `{name: web.service, dropins: [{name: a.conf, contents: "[Unit]\nRequires=new.service\n"}]}`,
		unit("new.service", "[Unit]\nConflicts=old.service\nAfter=old.service\n[Service]\nExecStart=/usr/bin/flock /run/port sh -c 'trap \"sleep 1; exit\" TERM; sleep infinity'\n"))
	c.expect("sleep 1; systemctl is-active old web new | xargs", "active active inactive")
}

func TestRivalsComeBackInTheirOrder(t *testing.T) {
	t.Parallel()
	c := withApp(t, "", "")
	c.define("api.service", napper)
	c.define("api.socket", "[Socket]\nListenStream=127.0.0.1:7007\n")
	c.define("store.service", napper+"RuntimeDirectory=store\n")
	c.define("proxy.service", waitsFor("store")+"RuntimeDirectory=proxy\n")
	c.define("client.service", waitsFor("proxy"))
	c.define("volume.service", napper+"RuntimeDirectory=volume\n")
	c.define("backup.service", waitsFor("volume"))
	const all = "api.socket store proxy client volume backup" // api.service starts on demand.
	c.sh("systemctl daemon-reload; systemctl start " + all + " api")
	c.Fleet.Apply(policy("files: [{path: /etc/app.conf, actions: [{type: Restart, restart: {serviceName: client.service}}, " +
		"{type: Restart, restart: {serviceName: app.service}}]}], units: [{name: app.service, " + reread + "}, {name: new.service, " + reread + "}]"))

	c.undoes("", wantsNew, unit("new.service", "[Unit]\nConflicts=api.socket api.service store.service proxy.service volume.service backup.service\n"+napper))
	c.expect("systemctl is-active "+all+" | sort -u; ss -Hltn | grep -c :7007", "active\n1")
}

func TestASlowStopDoesNotKeepARivalDown(t *testing.T) {
	t.Parallel()
	c := withApp(t, "", "{name: app.service, "+reread+"}, {name: new.service, "+reread+"}, {name: agent.service, "+reread+"}")
	c.define("old.service", napper+"RuntimeDirectory=old\n")
	c.sh("systemctl daemon-reload; systemctl start old")
	c.put("/run/slow", "#!/bin/sh\nuntil [ -d /run/old ]; do sleep 0.1; done\n") // It outlasts any wait for it.

	c.undoes("", wantsNew, unit("new.service", "[Unit]\nConflicts=old.service\nWants=agent.service\n"+napper),
		unit("agent.service", napper+"ExecStop=/bin/sh /run/slow\n"))
	c.expect("systemctl is-active old new agent | xargs", "active inactive inactive")
}
