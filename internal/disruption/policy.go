package disruption

import (
	"cmp"
	"slices"

	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// WithDefaults returns the user's rules, and the default ones for whatever the user has no rule of the same key for.
func WithDefaults(own *pb.DisruptionPolicy) *pb.DisruptionPolicy {
	defaults := DefaultPolicy()
	files := slices.DeleteFunc(defaults.GetFiles(), func(rule *pb.DisruptionRule) bool {
		return slices.ContainsFunc(own.GetFiles(), func(other *pb.DisruptionRule) bool { return other.GetMatch() == rule.GetMatch() })
	})
	return &pb.DisruptionPolicy{Files: append(files, own.GetFiles()...), Units: own.GetUnits(), SshKeys: cmp.Or(own.GetSshKeys(), defaults.GetSshKeys())}
}

// InDefaults says whether the default policy reloads or restarts a unit.
func InDefaults(unit string) bool {
	return slices.ContainsFunc(DefaultPolicy().GetFiles(), func(rule *pb.DisruptionRule) bool {
		return slices.ContainsFunc(rule.GetActions(), func(action *pb.Action) bool { return action.GetUnit() == unit })
	})
}

// DefaultPolicy returns MCO's default list of changes that need no reboot.
func DefaultPolicy() *pb.DisruptionPolicy {
	rule := func(path string, actions ...*pb.Action) *pb.DisruptionRule {
		return &pb.DisruptionRule{Match: path, Actions: actions}
	}
	restart := func(unit string) *pb.Action { return &pb.Action{Type: pb.ActionType_ACTION_TYPE_RESTART, Unit: unit} }
	reloadCRIO := &pb.Action{Type: pb.ActionType_ACTION_TYPE_RELOAD, Unit: "crio.service"}
	return &pb.DisruptionPolicy{
		SshKeys: &pb.DisruptionRule{},
		Files: []*pb.DisruptionRule{
			rule("/var/lib/kubelet/config.json"),
			rule("/etc/nmstate/openshift"),
			rule("/etc/containers/policy.json", reloadCRIO),
			rule("/etc/containers/registries.d", reloadCRIO),
			rule("/etc/crio/policies", reloadCRIO),
			rule("/etc/machine-config-daemon/no-reboot/containers-gpg.pub", reloadCRIO),
			rule("/etc/containers/registries.conf", &pb.Action{Type: pb.ActionType_ACTION_TYPE_DRAIN_UNLESS_REGISTRIES_ADDED}, reloadCRIO),
			rule("/etc/pki/ca-trust/source/anchors/openshift-config-user-ca-bundle.crt",
				restart("coreos-update-ca-trust.service"), restart("crio.service")),
			rule("/etc/kubernetes/credential-providers", restart("kubelet.service")),
			rule("/etc/systemd/system/kubelet.service.d/40-kubelet-crio-image-credential-provider.conf",
				&pb.Action{Type: pb.ActionType_ACTION_TYPE_DAEMON_RELOAD}, restart("kubelet.service")),
		},
	}
}
