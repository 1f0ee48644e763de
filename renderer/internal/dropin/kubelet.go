package dropin

import (
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

const (
	kubeletDirectory = "/etc/kubernetes/kubelet.conf.d"
	// The kubelet skips a file that does not end in ".conf", and does not start if one lacks apiVersion or kind.
	kubeletPath       = kubeletDirectory + "/50-kubeletconfig.conf"
	kubeletAPIVersion = "kubelet.config.k8s.io/v1beta1"
	kubeletKind       = "KubeletConfiguration"
)

// Kubelet translates the spec of a KubeletConfig. It always gives one file, at one path, so the last object wins whole.
func Kubelet(spec manifest.Value) Translation {
	own := manifest.Decode[struct {
		PoolSelector manifest.Skipped `json:"machineConfigPoolSelector"`
		Config       manifest.Skipped `json:"kubeletConfig"`
		LogLevel     manifest.Skipped `json:"logLevel"`
		TLSProfile   manifest.Skipped `json:"tlsSecurityProfile"`
		AutoSizing   bool             `json:"autoSizingReserved"`
	}](spec)
	if own.AutoSizing {
		spec.Get("autoSizingReserved").Warnf("ignored, as a stock kubelet cannot size its reservations to the machine; " +
			"write kubeletConfig.systemReserved, with cpu and memory")
	}
	config := kubeletConfig(spec.Get("kubeletConfig"))
	addLogLevel(config, spec.Get("logLevel"))
	addTLSProfile(config, spec.Get("tlsSecurityProfile"))

	spec.Noticef("this is written to %s, and blocks a node unless its kubelet is started with --config-dir=%s",
		kubeletPath, kubeletDirectory)
	header := "apiVersion: " + kubeletAPIVersion + "\nkind: " + kubeletKind + "\n"
	return Translation{
		Files: []File{{Path: kubeletPath, Text: header + config.yaml(""), From: spec}},
		Spec:  table{"kubeletConfig": config}.json(),
	}
}

func kubeletConfig(v manifest.Value) table {
	config, ok := kubeletFields.read(v).(table)
	if !ok {
		return table{}
	}
	for _, fixed := range []struct{ key, value string }{{"apiVersion", kubeletAPIVersion}, {"kind", kubeletKind}} {
		if at := v.Get(fixed.key); at.Text() != "" && at.Text() != fixed.value {
			at.Warnf("ignored, as the drop-in always has %s: %s; write that, or leave the key out", fixed.key, fixed.value)
		}
		delete(config, fixed.key)
	}
	if dropped := config.dropBlanks(); len(dropped) > 0 {
		v.Noticef("as in MCO, these are taken for unset because they are zero or empty, and the kubelet keeps what it has: %s",
			strings.Join(dropped, ", "))
	}
	return config
}

func addLogLevel(config table, at manifest.Value) {
	level := between(0, 10)(at)
	if level == nil {
		return
	}
	logs, ok := config["logging"].(table)
	if !ok {
		logs = table{}
	}
	if other := logs["verbosity"]; other != nil && other != level && other != number(0) {
		at.Warnf("this overrides kubeletConfig.logging.verbosity; keep one of the two")
	}
	logs["verbosity"], config["logging"] = level, logs
}
