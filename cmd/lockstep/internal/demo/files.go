package demo

import "fmt"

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

const serviceName, servicePath = "30-web", "/etc/nginx/conf.d/site.conf"

// serviceManifest needs no rule of its own, since nginx's files are well known.
const serviceManifest = `variant: lockstep
version: 1.0.0
name: ` + serviceName + `
pools: [` + pool + `]
packages: [nginx]
storage:
  files:
    - path: ` + servicePath + `
      contents: {inline: "server { listen 8080; }"}
`

// kernelArgument is a part of a config that only a reboot brings about.
const kernelArgument = "kernel_arguments: {should_exist: [nosmt]}\n"

func configManifest(name, path, contents string) string {
	return fmt.Sprintf(`variant: lockstep
version: 1.0.0
name: %s
pools: [%s]
storage:
  files:
    - path: %s
      contents: {inline: %q}
`, name, pool, path, contents)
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
