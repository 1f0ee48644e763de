package rig

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
)

// Config returns a MachineConfig for workers. The spec is YAML flow items.
func Config(name string, spec ...string) string { return RoleConfig("worker", name, spec...) }

// RoleConfig returns a MachineConfig for a role.
func RoleConfig(role, name string, spec ...string) string {
	return fmt.Sprintf("apiVersion: machineconfiguration.openshift.io/v1\nkind: MachineConfig\n"+
		"metadata:\n  name: %s\n  labels: {machineconfiguration.openshift.io/role: %s}\nspec: {%s}\n", name, role, strings.Join(spec, ", "))
}

// Ignition returns the spec item for sections of an Ignition config.
func Ignition(sections string) string {
	return "config: {ignition: {version: 3.4.0}, " + sections + "}"
}

// Files returns the spec item for paths and their contents, in turn.
func Files(pathsAndContents ...string) string {
	var entries []string
	for pair := range slices.Chunk(pathsAndContents, 2) {
		entries = append(entries, fmt.Sprintf("{path: %q, contents: {source: %q}}", pair[0], "data:,"+url.PathEscape(pair[1])))
	}
	return Ignition("storage: {files: [" + strings.Join(entries, ", ") + "]}")
}

// Pool returns a MachineConfigPool that selects its own role's configs and the workers'.
func Pool(name string, spec ...string) string {
	return fmt.Sprintf(`apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata: {name: %[1]s}
spec:
  machineConfigSelector: {matchExpressions: [{key: machineconfiguration.openshift.io/role, operator: In, values: [worker, %[1]s]}]}
  nodeSelector: {matchLabels: {node-role.kubernetes.io/%[1]s: ""}}
  %[2]s
`, name, strings.Join(spec, "\n  "))
}
