package renderer

import (
	"maps"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

const (
	asMirrors = "write the mirrors as a file in /etc/containers/registries.conf.d in a config"
	asPolicy  = "write the policy as /etc/containers/policy.json and files in /etc/containers/registries.d in a config"
)

// unread has the kinds that OpenShift turns into settings of machines, and Lockstep does not. To skip one, as another
// tool's document is skipped, would leave machines without those settings.
var unread = map[string]struct{ group, instead string }{
	"ImageDigestMirrorSet":     {"config.openshift.io", asMirrors},
	"ImageTagMirrorSet":        {"config.openshift.io", asMirrors},
	"ImageContentPolicy":       {"config.openshift.io", asMirrors},
	"ImageContentSourcePolicy": {"operator.openshift.io", asMirrors},
	"ClusterImagePolicy":       {"config.openshift.io", asPolicy},
	"ImagePolicy":              {"config.openshift.io", asPolicy},
	"Image": {"config.openshift.io",
		"write its registries in /etc/containers/registries.conf.d and /etc/containers/policy.json in a config"},
	"Node": {"config.openshift.io",
		"write its cgroup mode as kernel arguments in a config, and its latency profile as a KubeletConfig"},
	"PerformanceProfile": {"performance.openshift.io",
		"apply the MachineConfig and the KubeletConfig that a cluster generates from it"},
	"MachineOSConfig": {"machineconfiguration.openshift.io",
		"build the image yourself and name it in a config's osImageURL"},
}

// UnreadKinds lists the kinds by which OpenShift configures machines, and which [Read] refuses even with
// [File.SkipUnknown].
func UnreadKinds() []string { return slices.Sorted(maps.Keys(unread)) }

// isUnread goes by the API group too, as other projects have kinds of these names.
func isUnread(doc manifest.Value, kind string) bool {
	known, ok := unread[kind]
	group, _, _ := strings.Cut(doc.Get("apiVersion").Text(), "/")
	return ok && (group == known.group || group == "")
}
