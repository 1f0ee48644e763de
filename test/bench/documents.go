package main

import (
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"strings"
)

const filesPerConfig = 10

func workerPool(maxUnavailable string) string {
	return fmt.Sprintf(`apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: worker}
spec:
  maxUnavailable: %q
  machineConfigSelector: {matchLabels: {machineconfiguration.openshift.io/role: worker}}
  nodeSelector: {matchLabels: {node-role.kubernetes.io/worker: ""}}
`, maxUnavailable)
}

// config returns a MachineConfig with files of 1 KiB that no other has.
func config(name string, files int) string {
	var b strings.Builder
	fmt.Fprintf(&b, `---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: %s
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.4.0
    storage:
      files:
`, name)
	data := make([]byte, 1<<10)
	for i := range files {
		_, _ = rand.Read(data)
		fmt.Fprintf(&b, `        - path: /etc/bench/%s/%d
          mode: 0644
          contents:
            source: data:;base64,%s
`, name, i, base64.StdEncoding.EncodeToString(data))
	}
	return b.String()
}

func configName(i int) string { return fmt.Sprintf("config-%05d", i) }

func configs(count int) string {
	var b strings.Builder
	for i := range count {
		b.WriteString(config(configName(i), filesPerConfig))
	}
	return b.String()
}
