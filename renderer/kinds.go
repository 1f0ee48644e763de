package renderer

import (
	"path"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/butane"
	"github.com/lockstep-fleet/lockstep/renderer/internal/disruption"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
	"github.com/lockstep-fleet/lockstep/renderer/internal/pool"
)

// Documents of these formats have no kind field, and are told by their content.
const (
	kindButane   = "Butane"
	kindIgnition = "Ignition"
)

// readers has the kinds that are read. Each adds its objects to the input.
var readers = map[string]func(*input, manifest.Value){
	machineconfig.Kind:       configOf((*machineconfig.Reader).Read),
	kindButane:               configOf((*machineconfig.Reader).ReadButane),
	kindIgnition:             configOf((*machineconfig.Reader).ReadIgnition),
	"KubeletConfig":          configOf((*machineconfig.Reader).ReadKubelet),
	"ContainerRuntimeConfig": configOf((*machineconfig.Reader).ReadContainerRuntime),
	pool.Kind:                (*input).readPool,
	disruption.Kind:          (*input).readDisruption,
}

// document reads one document, or each item of a list. The items of a typed list may leave their kind implied.
func (in *input) document(doc manifest.Value, implied string) {
	kind := kindOf(doc, implied)
	itemKind, isList := strings.CutSuffix(kind, "List")
	if isList && (itemKind == "" || readers[itemKind] != nil || isUnread(doc, itemKind)) {
		in.list(doc, itemKind)
		return
	}
	if in.count++; in.count > maxObjects {
		if in.count == maxObjects+1 {
			doc.Errorf("the input has more than the limit of %d objects; apply it in parts", maxObjects)
		}
		return
	}
	switch at := doc.Get("kind"); {
	case isUnread(doc, kind):
		at.Errorf("OpenShift configures machines by the kind %s, and Lockstep does not read it, "+
			"so its settings would be lost; %s, and take this document out of the input", kind, unread[kind].instead)
	case in.skipUnknown && isForeign(doc, kind):
		what := "that is not a config or a pool"
		if at.Text() != "" {
			what = "of the kind " + manifest.Quote(kind)
		}
		doc.Noticef("skipped a document %s", what)
	case kind == machineconfig.Kind && strings.HasPrefix(doc.Get("metadata", "name").Text(), "rendered-"):
		in.rendered = append(in.rendered, doc)
	case kind == kindButane || kind == kindIgnition:
		readers[kind](in, doc)
	case readers[kind] != nil:
		checkAPIVersion(doc.Get("apiVersion"), kind, implied != "")
		readers[kind](in, doc)
	case !doc.IsMapping():
		doc.Errorf("this is not an object; write a mapping with apiVersion, kind, metadata and spec")
	case kind == "":
		refuseKindless(doc)
	case kind == "Kustomization":
		at.Errorf("Lockstep does not build kustomizations; run `kustomize build FOLDER | lockstep apply -f -`")
	default:
		at.Errorf("the kind %s is not one that Lockstep reads; %s", manifest.Quote(kind), manifest.Suggest(kind, objectKinds))
	}
}

// refuseKindless points at the key that was meant to tell a document's kind, if there is one.
func refuseKindless(doc manifest.Value) {
	for _, meant := range []string{"variant", "ignition", "kind"} {
		switch key, at := nearKey(doc, meant); {
		case key == "":
		case !strings.EqualFold(key, meant):
			at.Errorf("unknown key, so the document has no kind; did you mean %q?", meant)
			return
		case meant == "variant":
			at.Errorf("the Butane variant is empty; write fcos, openshift, flatcar, r4e, fiot or lockstep")
			return
		}
	}
	doc.Get("kind").Errorf("the document has no kind; write kind: %s or kind: %s, or for Butane variant and version, "+
		"or for Ignition ignition.version", machineconfig.Kind, pool.Kind)
}

// nearKey returns the document's key that is meant, or a slip away from it, and its value. The key is empty if there is none.
func nearKey(doc manifest.Value, meant string) (string, manifest.Value) {
	for key, value := range doc.Fields() {
		if manifest.IsSlip(key, meant) {
			return key, value
		}
	}
	return "", manifest.Value{}
}

// lacksVariant reports whether a document has Butane's version, and a variant that is empty or under a misspelt key.
func lacksVariant(doc manifest.Value) bool {
	key, value := nearKey(doc, "variant")
	return key != "" && !value.IsList() && !value.IsMapping() && doc.Get("version").IsSet()
}

func isLockstep(doc manifest.Value) bool { return doc.Get("variant").Text() == butane.Lockstep }

// looksLikeLockstep reports whether a document is one of the lockstep variant, with that key missing or misspelt.
func looksLikeLockstep(doc manifest.Value) bool {
	if _, variant := nearKey(doc, "variant"); variant.Text() == butane.Lockstep {
		return true
	}
	// Many other tools' files have a version and packages.
	return doc.Get("version").IsSet() && (doc.Get("on_change").IsSet() || doc.Get("pools").IsList() && doc.Get("packages").IsList())
}

// hasEntries reports whether a document has one of the lists that Butane and Ignition share.
func hasEntries(doc manifest.Value) bool {
	return slices.ContainsFunc([][]string{
		{"storage", "files"}, {"storage", "directories"}, {"storage", "links"}, {"storage", "trees"}, {"storage", "filesystems"},
		{"systemd", "units"}, {"passwd", "users"}, {"passwd", "groups"},
	}, func(keys []string) bool { return doc.Get(keys...).IsList() })
}

var objectKinds = []string{machineconfig.Kind, pool.Kind, disruption.Kind, "KubeletConfig", "ContainerRuntimeConfig", "List"}

// otherKinds are the rest of the kinds in MCO's API group.
var otherKinds = []string{
	"ControllerConfig", "InternalReleaseImage", "MachineConfigNode", "MachineOSBuild", "OSImageStream", "PinnedImageSet",
}

// isForeign reports whether a document is meant for another tool. One that may be ours, with a mistake, is not: to skip
// it would have a prune delete its object.
func isForeign(doc manifest.Value, kind string) bool {
	has := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return doc.Get(key).IsSet() })
	}
	sections := has("storage", "systemd", "passwd", "kernel_arguments", "kernelArguments", "openshift", "boot_device", "grub")
	_, ignition := nearKey(doc, "ignition")
	group, _, _ := strings.Cut(doc.Get("apiVersion").Text(), "/")
	switch {
	case (kind == "" || kind == kindButane) && looksLikeLockstep(doc):
		return false
	case kind == kindButane:
		return !sections && !has("version")
	case kind == kindIgnition:
		return !sections && !doc.Get("ignition", "version").IsSet()
	case kind == "" && (has("version") && hasEntries(doc) || lacksVariant(doc) && (sections || has("ignition"))):
		return false // Butane, with its variant missing or misspelt.
	case kind == "" && sections && ignition.Get("version").IsSet():
		return false // Ignition, with that key misspelt.
	case readers[kind] != nil:
		// Other projects have kinds of these names.
		return strings.Contains(group, ".") && !strings.HasSuffix(group, "openshift.io") && !strings.HasPrefix(group, "machineconfig")
	case group == path.Dir(machineconfig.APIVersion):
		return slices.Contains(otherKinds, kind)
	}
	return group != "" || !slices.ContainsFunc(objectKinds, func(known string) bool { return strings.EqualFold(known, kind) })
}

func (in *input) list(doc manifest.Value, itemKind string) {
	items := doc
	if !doc.IsList() {
		manifest.Decode[struct {
			APIVersion manifest.Skipped   `json:"apiVersion"`
			Kind       manifest.Skipped   `json:"kind"`
			Metadata   manifest.Skipped   `json:"metadata"`
			Items      []manifest.Skipped `json:"items"`
		}](doc)
		items = doc.Get("items")
	}
	for _, item := range items.Items() {
		if !item.IsEmpty() {
			in.document(item, itemKind)
		}
	}
}

func kindOf(doc manifest.Value, implied string) string {
	switch kind := doc.Get("kind").Text(); {
	case kind != "":
		return kind
	case doc.IsList():
		return "List"
	case doc.Get("variant").IsSet():
		return kindButane
	case doc.Get("ignition", "version").IsSet(), doc.Get("ignition").IsSet() && !lacksVariant(doc):
		return kindIgnition
	}
	return implied
}

func checkAPIVersion(at manifest.Value, kind string, implied bool) {
	want := machineconfig.APIVersion
	if kind == disruption.Kind {
		want = disruption.APIVersion
	}
	switch version := at.Text(); {
	case version == want:
	case !at.IsEmpty():
		at.Errorf("the apiVersion %s is not one that Lockstep reads; write %s", manifest.Quote(version), want)
	case !implied:
		at.Warnf("the apiVersion is missing; write %s", want)
	}
}
