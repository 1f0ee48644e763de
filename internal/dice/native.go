package dice

import (
	"fmt"
	"strings"
)

// Mirror is a sandbox's list of the packages that Native names. The machine may have own from the start.
const Mirror = `lib 1 file=/x/lib
app 1 needs=lib file=/x/app file=/x/old file=/usr/lib/systemd/system/pkg.service
app 2 needs=lib file=/x/app file=/usr/lib/systemd/system/pkg.service
tool 1 needs=lib file=/x/tool
own 1 file=/x/own
`

// Native returns the keys of a config of variant: lockstep, with the entries that only that format has. It goes with a Config.
func (d Dice) Native() string {
	var packages, files []string
	for _, choices := range [][]string{
		{"{name: app, version: '1'}", "{name: app, version: '2'}"}, {"tool"}, {"lib", "{name: lib, absent: true}"}, {"own", "{name: own, absent: true}"},
	} {
		if d.OneIn(2) {
			packages = append(packages, Pick(d, choices...))
		}
	}
	for _, p := range []string{"/x/app", "/x/old", "/x/tool", "/x/own", "/x/a-1", "/x/d/e"} {
		if d.OneIn(3) {
			what := Pick(d, "absent: true", "absent: true", "contents: {inline: ours}", "append: [{inline: more}]")
			files = append(files, "{path: "+p+", "+what+d.maybe(2, "on_change: %s", Pick(d, "none", "[{run: [sync]}]"))+"}")
		}
	}
	return fmt.Sprintf("packages: [%s]\nstorage: {files: [%s]}\npasswd: {users: [%s]}\n",
		strings.Join(packages, ", "), strings.Join(files, ", "), Pick(d, "", "", "{name: core, ssh_authorized_keys: [key0], ssh_keys_exclusive: true}"))
}
