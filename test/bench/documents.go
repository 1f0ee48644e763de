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

// templated returns a config with a template of 1 KiB that no other has, and a value for each node.
func templated(nodes int) string {
	var b strings.Builder
	filler := make([]byte, 720)
	_, _ = rand.Read(filler)
	fmt.Fprintf(&b, `variant: lockstep
version: 1.0.0
name: rollout
pools: [worker]
storage:
  files:
    - path: /etc/bench/rollout/0
      template: true
      on_change: reboot
      contents:
        inline: |
          {{ .Values.id }} {{ .Node.Name }} {{ .Facts.address }}
          %s
node_values:
`, base64.StdEncoding.EncodeToString(filler))
	for i := range nodes {
		fmt.Fprintf(&b, "  %s: {id: %s}\n", nodeName(i), valueOf(nodeName(i)))
	}
	return b.String()
}

func nodeName(i int) string { return fmt.Sprintf("node-%06d", i) }

func valueOf(node string) string { return "id-of-" + node }

// factsOf returns facts such as a real machine has.
func factsOf(i int) map[string]string {
	return map[string]string{
		"os": "debian", "os_version": "12", "kernel": "6.1.0-28-amd64", "arch": "x86_64", "hostname": nodeName(i),
		"address": fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255), "cpus": "8", "memory_mib": "31744", "reboot_required": "false",
	}
}

func configName(i int) string { return fmt.Sprintf("config-%05d", i) }

func configs(count int) string {
	var b strings.Builder
	for i := range count {
		b.WriteString(config(configName(i), filesPerConfig))
	}
	return b.String()
}

func poolName(i int) string { return fmt.Sprintf("pool-%05d", i) }

// ownPool returns a pool that has the workers' configs, and one of its own.
func ownPool(name string) string {
	return fmt.Sprintf(`---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: %[1]s}
spec:
  machineConfigSelector:
    matchExpressions: [{key: machineconfiguration.openshift.io/role, operator: In, values: [worker, %[1]s]}]
  nodeSelector: {matchLabels: {pool: %[1]s}}
`, name) + strings.Replace(config(name, 1), "role: worker", "role: "+name, 1)
}
