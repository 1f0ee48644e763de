package demo

import (
	"fmt"
	"net/url"
)

const (
	pool       = "worker"
	chronyPath = "/etc/chrony.conf"

	goodName, goodContents = "50-chrony", "server time.example.com iburst\n"
	badName, badContents   = "60-chrony-typo", "sevrer time.example.org iburst\n"
)

// healthHook uses nothing but the shell. It passes where there is no file yet, since a check that fails before an update
// is not held against it.
const healthHook = `#!/bin/sh
conf="$LOCKSTEP_ROOT` + chronyPath + `"
[ -e "$conf" ] || exit 0
while read -r word _; do
	case "$word" in server | pool) exit 0 ;; esac
done <"$conf"
echo "chrony has no time source"
exit 1
`

func configManifest(name, path, contents string) string {
	return fmt.Sprintf(`apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: %s
  labels:
    machineconfiguration.openshift.io/role: %s
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      files:
        - path: %s
          mode: 0644
          contents:
            source: data:,%s
`, name, pool, path, url.PathEscape(contents))
}

func poolManifest(maxUnavailable int) string {
	return fmt.Sprintf(`apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: %[1]s
spec:
  machineConfigSelector:
    matchLabels:
      machineconfiguration.openshift.io/role: %[1]s
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/%[1]s: ""
  maxUnavailable: %[2]d
  rollout:
    healthTimeout: 2s
`, pool, maxUnavailable)
}
