package renderer

import (
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"
	"k8s.io/apimachinery/pkg/util/validation"

	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/disruption"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/machineconfig"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
	"github.com/lockstep-fleet/lockstep/renderer/internal/merge"
	"github.com/lockstep-fleet/lockstep/renderer/internal/pool"
)

const maxObjects = 20_000

// File is one of a user's files: YAML or JSON, with any number of documents.
type File struct {
	// Name appears in diagnostics, and names the configs that have no name. Standard input is "<stdin>".
	Name string
	// Data is the file as it was saved.
	Data []byte
	// Local returns what a Butane file's local path names: one file, with links followed, or for a tree the folder and
	// all below it, ordered by path. The path is clean and relative, and has no "..". If Local is nil, such paths are refused.
	Local func(path string, tree bool) ([]*lockstepv1.LocalFile, error)
	// SkipUnknown makes a document of another kind, or a file with no objects, only a notice. It is for a file that was found
	// in a folder.
	SkipUnknown bool
}

// Options says what an input is read for.
type Options struct {
	// Pool is the role label for configs that name no role.
	Pool string
	// ForApply says that the objects are to be stored: what cannot be pinned or placed is an error, not a warning.
	ForApply bool
	// Pin says what a reference stands for. It may be nil, and returns no pin if it did not look. An error that comes
	// with a pin is only a warning. It is also asked about a file that has a hash, which it may check.
	Pin func(Reference) (*lockstepv1.Pin, error)
}

// Reference is something outside the input that a config names.
type Reference struct {
	// Kind says which fields the pin must have.
	Kind lockstepv1.PinKind
	// Name is the image or the URL, as the config has it.
	Name string
	// Remote says how to download a URL, and its hash if the config gives one.
	Remote *lockstepv1.Remote
	// Authorities are the config's own certificate authorities, in PEM.
	Authorities []string
}

// Objects is what an input holds, in the input's order.
type Objects struct {
	// Configs are the configs, of every kind and format.
	Configs []*Config
	// Pools are the MachineConfigPools.
	Pools []*lockstepv1.PoolSpec
	// Disruption is the rules of the MachineConfiguration, without the default ones. It is nil if the input has none.
	Disruption *lockstepv1.DisruptionPolicy
	// Contents has every blob that the configs name, decoded and decompressed, by its SHA-256 in hex.
	Contents map[string][]byte
	// Empty names the files that hold no document, and Skipped those that hold only documents of other kinds.
	Empty, Skipped []string

	order pool.Order
}

// CheckOrder reports the cycles and unknown names in spec.rollout.after that the input would bring to a fleet. Pools are
// all that the fleet would then have, the input's included. [Read] finds only the cycles within the input.
func (o *Objects) CheckOrder(pools []*lockstepv1.PoolSpec) Diagnostics {
	var report manifest.Report
	o.order.Check(pools, true, &report)
	return report.Diagnostics()
}

// Read validates files, and returns their objects and all that is wrong with them. The objects are nil if there is an
// error.
func Read(files []File, opts Options) (*Objects, Diagnostics) {
	in := input{opts: opts, names: map[objectName]manifest.Position{}}
	if in.admit(files) {
		parser := manifest.Parser{Report: &in.report}
		outside := &ignition.Outside{Parser: &parser, Merge: mergeFragments}
		if opts.Pin != nil {
			outside.Pin = func(ref ignition.Reference) (*lockstepv1.Pin, error) { return opts.Pin(Reference(ref)) }
		}
		for _, file := range files {
			in.configs = machineconfig.Reader{Role: opts.Pool, ForApply: opts.ForApply, Store: &in.store, Local: file.Local, Outside: outside}
			in.skipUnknown = file.SkipUnknown
			count, named, errors := in.count, len(in.names), in.report.Errors()
			for doc := range parser.Documents(file.Name, file.Data) {
				in.document(doc, "")
			}
			// An empty file that is the whole input is refused below, by name.
			if in.count == count && in.report.Errors() == errors && !parser.Exhausted() && len(files) > 1 {
				in.reportEmpty(file)
			} else if len(in.names) == named {
				in.objects.Skipped = append(in.objects.Skipped, file.Name)
			}
		}
		in.settleRendered()
	}
	in.objects.order.Check(in.objects.Pools, false, &in.report)
	if in.report.Errors() == 0 && len(in.names) == 0 {
		var at manifest.Position
		if len(files) == 1 {
			at.File = files[0].Name
		}
		in.report.Errorf(at, "the input has no objects; give at least one config or pool")
	}
	if in.report.Errors() > 0 {
		return nil, in.report.Diagnostics()
	}
	in.objects.Contents = in.store.Blobs()
	return &in.objects, in.report.Diagnostics()
}

// input is the state of one Read.
type input struct {
	opts    Options
	report  manifest.Report
	store   content.Store
	configs machineconfig.Reader
	names   map[objectName]manifest.Position
	count   int
	objects Objects
	// skipUnknown is that of the file being read.
	skipUnknown bool
	// rendered holds the configs that a cluster, or Lockstep, rendered.
	rendered []manifest.Value
}

// reportEmpty names a file that has no objects, since a prune deletes those that it once had.
func (in *input) reportEmpty(file File) {
	in.objects.Empty = append(in.objects.Empty, file.Name)
	say := in.report.Warnf
	if file.SkipUnknown {
		say = in.report.Noticef
	}
	say(manifest.Position{File: file.Name}, "the file is empty or all commented out; restore its contents, or remove the file")
}

// mergeFragments lays the configs that one refers to over it.
func mergeFragments(parts []types.Config) types.Config {
	configs := make([]*machineconfig.Config, len(parts))
	for i, part := range parts {
		configs[i] = &machineconfig.Config{Spec: machineconfig.Spec{Ignition: part}}
	}
	return merge.Specs(configs).Ignition
}

// settleRendered skips rendered configs, as their sources are what counts. One alone may be looked at, but not applied.
func (in *input) settleRendered() {
	if len(in.rendered) == 1 && in.count == 1 && !in.opts.ForApply {
		in.readConfig(in.rendered[0], (*machineconfig.Reader).Read)
		return
	}
	for _, doc := range in.rendered {
		doc.Noticef("skipped %s, which is the merge of other configs; Lockstep renders its own",
			manifest.Quote(doc.Get("metadata", "name").Text()))
	}
}

type objectName struct{ kind, name string }

// admit refuses what is not worth parsing.
func (in *input) admit(files []File) bool {
	if len(validation.IsValidLabelValue(in.opts.Pool)) > 0 {
		in.report.Errorf(manifest.Position{}, "--pool %s cannot be a role; %s", manifest.Quote(in.opts.Pool), manifest.LabelValueRule)
	}
	size := 0
	for _, file := range files {
		if size += len(file.Data); size > manifest.MaxInput {
			in.report.Errorf(manifest.Position{File: file.Name}, "the input is larger than the limit of %d MiB; apply it in parts",
				manifest.MaxInput>>20)
			return false
		}
	}
	return true
}

// configOf makes a reader of a kind that becomes a config.
func configOf(read func(*machineconfig.Reader, manifest.Value) (machineconfig.Config, bool)) func(*input, manifest.Value) {
	return func(in *input, doc manifest.Value) { in.readConfig(doc, read) }
}

func (in *input) readConfig(doc manifest.Value, read func(*machineconfig.Reader, manifest.Value) (machineconfig.Config, bool)) {
	before := in.report.Errors()
	config, ok := read(&in.configs, doc)
	if !ok {
		return
	}
	// A config that clashes with itself is refused here, since no pool may select it yet.
	if in.report.Errors() == before {
		merge.Trace([]*machineconfig.Config{&config}).Check(config.Spec, &in.report)
	}
	in.claim(objectName{"config", config.Name}, doc)
	in.objects.Configs = append(in.objects.Configs, &Config{config})
}

func (in *input) readPool(doc manifest.Value) {
	if spec, ok := pool.Read(doc); ok {
		in.claim(objectName{"pool", spec.GetName()}, doc)
		in.objects.Pools = append(in.objects.Pools, spec)
		in.objects.order.Add(spec.GetName(), doc)
	}
}

func (in *input) readDisruption(doc manifest.Value) {
	if policy, ok := disruption.Read(doc); ok {
		in.claim(objectName{"policy", disruption.Name}, doc)
		in.objects.Disruption = policy
	}
}

func (in *input) claim(object objectName, doc manifest.Value) {
	at, fix := doc.Get("metadata", "name"), "give each its own metadata.name"
	if isLockstep(doc) {
		at, fix = doc.Get("name"), "give each its own name"
	}
	first, taken := in.names[object]
	if !taken {
		in.names[object] = at.Position()
	} else if object.name != "" {
		if !at.IsSet() {
			at, fix = doc, "this one is named after its file, so rename that"
		}
		at.Errorf("the %s %s is also defined at %s:%d; %s, or keep one", object.kind, manifest.Quote(object.name), first.File, first.Line, fix)
	}
}
