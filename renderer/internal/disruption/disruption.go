// Package disruption reads the nodeDisruptionPolicy of a MachineConfiguration. It knows nothing of the default policy.
package disruption

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// OpenShift's names for the object, of which there is only one.
const (
	Kind       = "MachineConfiguration"
	APIVersion = "operator.openshift.io/v1"
	Name       = "cluster"
)

const (
	maxRules   = 1000
	maxActions = 10
)

var unitName = regexp.MustCompile(`^[A-Za-z0-9:_.@\\-]{1,241}\.(service|socket|device|mount|automount|swap|target|path|timer|snapshot|slice|scope)$`)

// None is no action at all.
var actionTypes = map[string]lockstepv1.ActionType{
	"None":         lockstepv1.ActionType_ACTION_TYPE_UNSPECIFIED,
	"DaemonReload": lockstepv1.ActionType_ACTION_TYPE_DAEMON_RELOAD,
	"Reload":       lockstepv1.ActionType_ACTION_TYPE_RELOAD,
	"Restart":      lockstepv1.ActionType_ACTION_TYPE_RESTART,
	"Drain":        lockstepv1.ActionType_ACTION_TYPE_DRAIN,
	"Reboot":       lockstepv1.ActionType_ACTION_TYPE_REBOOT,
}

type service struct {
	ServiceName string `json:"serviceName"`
}

type action struct {
	Type    string  `json:"type"`
	Reload  service `json:"reload"`
	Restart service `json:"restart"`
}

type configuration struct {
	Policy struct {
		Files []struct {
			Path    string   `json:"path"`
			Actions []action `json:"actions"`
		} `json:"files"`
		Units []struct {
			Name    string   `json:"name"`
			Actions []action `json:"actions"`
		} `json:"units"`
		SSHKey struct {
			Actions []action `json:"actions"`
		} `json:"sshkey"`
	} `json:"nodeDisruptionPolicy"`

	// These steer OpenShift's operator, and mean nothing here.
	LogLevel            manifest.Skipped `json:"logLevel"`
	OperatorLogLevel    manifest.Skipped `json:"operatorLogLevel"`
	ManagementState     manifest.Skipped `json:"managementState"`
	ObservedConfig      manifest.Skipped `json:"observedConfig"`
	Overrides           manifest.Skipped `json:"unsupportedConfigOverrides"`
	ManagedBootImages   manifest.Skipped `json:"managedBootImages"`
	BootImageSkew       manifest.Skipped `json:"bootImageSkewEnforcement"`
	ValidationOverrides manifest.Skipped `json:"irreconcilableValidationOverrides"`
	FailedRevisionLimit manifest.Skipped `json:"failedRevisionLimit"`
	SucceededLimit      manifest.Skipped `json:"succeededRevisionLimit"`
	ForceRedeployment   manifest.Skipped `json:"forceRedeploymentReason"`
}

// Read returns the rules in a document, sorted, and false if it has no object. They are of no use if errors were reported.
func Read(doc manifest.Value) (*lockstepv1.DisruptionPolicy, bool) {
	meta, ok := manifest.Object(doc)
	if !ok {
		return nil, false
	}
	if meta.Name != Name {
		doc.Get("metadata", "name").Errorf("there is one %s for the whole fleet; write name: %s", Kind, Name)
	}
	manifest.Decode[configuration](doc.Get("spec")) // It reports unknown keys, and values of the wrong type.
	v := doc.Get("spec", "nodeDisruptionPolicy")
	policy := &lockstepv1.DisruptionPolicy{Files: rules(v.Get("files"), "path", filePath), Units: rules(v.Get("units"), "name", Unit)}
	if at := v.Get("sshkey", "actions"); !at.IsEmpty() {
		policy.SshKeys = &lockstepv1.DisruptionRule{Actions: actions(at)}
	}
	return policy, true
}

func rules(list manifest.Value, key string, read func(manifest.Value) string) []*lockstepv1.DisruptionRule {
	byMatch := map[string]*lockstepv1.DisruptionRule{}
	for i, item := range list.Items() {
		if i == maxRules {
			item.Errorf("there are more than the limit of %d rules; cover several paths with a rule for their directory", maxRules)
			break
		}
		match := read(item.Get(key))
		if byMatch[match] != nil && match != "" {
			item.Get(key).Errorf("there is already a rule for %s; put all its actions in one", manifest.Quote(match))
		}
		byMatch[match] = &lockstepv1.DisruptionRule{Match: match, Actions: actions(item.Get("actions"))}
	}
	return slices.SortedFunc(maps.Values(byMatch), func(a, b *lockstepv1.DisruptionRule) int { return cmp.Compare(a.GetMatch(), b.GetMatch()) })
}

func filePath(at manifest.Value) string {
	switch text := at.Text(); {
	case !path.IsAbs(text) || len(text) > 4096:
		at.Errorf("%s is not an absolute path; write one such as /etc/chrony.conf", manifest.Quote(text))
		return ""
	case strings.ContainsAny(text, "*?"):
		at.Warnf("a path is not a pattern, so this matches only that very name; name the directory to cover all that is in it")
	default:
		manifest.CheckLiteralPath(at, text)
	}
	return path.Clean(at.Text())
}

// Unit reads a unit's name. It takes a name with no suffix for a service, as systemctl does.
func Unit(at manifest.Value) string {
	switch name := at.Text(); {
	case unitName.MatchString(name):
		return name
	case unitName.MatchString(name+".service") && name[0] != '-': // With no suffix, that is one of systemctl's flags.
		return name + ".service"
	}
	at.Errorf("%s is not a unit's name; write one such as chronyd.service", manifest.Quote(at.Text()))
	return ""
}

func actions(list manifest.Value) []*lockstepv1.Action {
	var all []*lockstepv1.Action
	var count int
	var lone string
	for _, item := range list.Items() {
		count++
		name := item.Get("type").Text()
		kind, known := actionTypes[name]
		a := &lockstepv1.Action{Type: kind}
		switch {
		case !known:
			item.Get("type").Errorf("%s is not a type of action; %s", manifest.Quote(name), manifest.Suggest(name, slices.Sorted(maps.Keys(actionTypes))))
		case name == "Reload" || name == "Restart":
			a.Unit = Unit(item.Get(strings.ToLower(name), "serviceName"))
		case name == "None" || name == "Reboot":
			lone = name
		}
		if name != "None" {
			all = append(all, a)
		}
	}
	switch {
	case count == 0:
		list.Errorf("a rule needs actions; to do nothing, write actions: [{type: None}]")
	case count > maxActions:
		list.Errorf("a rule has at most %d actions; put the rest in a unit, and restart that", maxActions)
	case count > 1 && lone != "":
		list.Errorf("%s cannot be combined with other actions; remove it, or them", lone)
	}
	return all
}
