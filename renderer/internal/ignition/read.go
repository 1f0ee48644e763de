package ignition

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	v30 "github.com/coreos/ignition/v2/config/v3_0/types"
	v31 "github.com/coreos/ignition/v2/config/v3_1/types"
	v32 "github.com/coreos/ignition/v2/config/v3_2/types"
	v33 "github.com/coreos/ignition/v2/config/v3_3/types"
	v34 "github.com/coreos/ignition/v2/config/v3_4/types"
	v35 "github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/firstboot"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
	"github.com/lockstep-fleet/lockstep/renderer/internal/spec2"
)

const (
	// Version labels the normal form. It is a part of stored configs and of rendered configs' hashes, so it cannot rise.
	Version = "3.5.0"
	// latest has the keys of 3.5, and adds the set-uid, set-gid and sticky bits. The library has its types under the
	// name that they had before that spec was stable.
	latest = "3.6.0"
)

// Each version of spec 3 only adds keys, so its types serve to say which keys it has. Ignition's own translation is
// not used: it stops at the first mistake, and drops a Tang server's advertisement on the way from 3.4 to 3.5.
var spec3 = map[string]reflect.Type{
	"3.0.0": reflect.TypeFor[v30.Config](),
	"3.1.0": reflect.TypeFor[v31.Config](),
	"3.2.0": reflect.TypeFor[v32.Config](),
	"3.3.0": reflect.TypeFor[v33.Config](),
	"3.4.0": reflect.TypeFor[v34.Config](),
	"3.5.0": reflect.TypeFor[v35.Config](),
	latest:  reflect.TypeFor[types.Config](),
}

var spec2Versions = []string{"2.0.0", "2.1.0", "2.2.0", "2.3.0"}

// Reader reads the Ignition part of one config.
type Reader struct {
	// Config is the config's name, for messages.
	Config string
	// ForApply refuses what cannot be pinned.
	ForApply bool
	// Store receives the contents.
	Store *content.Store
	// Positions receives the place of each entry.
	Positions map[Entry]manifest.Position
	// Outside resolves what the config refers to.
	Outside *Outside
	// Marks may be nil.
	Marks *Marks

	// authorities are those of the config and of the configs that led to it, in PEM. Depth counts the latter.
	authorities []string
	depth       int
	// within names the config being read, if another refers to it.
	within fragmentName
	// specialBitsNeed is Normalize's argument of that name.
	specialBitsNeed string
}

// Read returns the normal form of a config. It is of no use if errors were reported.
func (r Reader) Read(v manifest.Value) types.Config {
	specialBitsNeed := latest
	if v.Get("ignition", "version").Text() == latest {
		specialBitsNeed = ""
	}
	cfg, view := decode(v)
	return r.Normalize(cfg, view, specialBitsNeed)
}

// Normalize is Read for a config that is decoded already. The value v leads from its fields to the user's document.
// If the document's version has no set-uid, set-gid and sticky bits, specialBitsNeed is the first that has them.
func (r Reader) Normalize(cfg types.Config, v manifest.Value, specialBitsNeed string) types.Config {
	cfg.Ignition.Version, r.specialBitsNeed = Version, specialBitsNeed

	r.authorities = append(slices.Clip(r.authorities), r.readAuthorities(&cfg.Ignition.Security.TLS, v.Get("ignition", "security", "tls"))...)
	if replacement, ok := r.replacement(&cfg, v); ok {
		return replacement
	}
	fragments := r.fragments(&cfg.Ignition.Config, v.Get("ignition", "config", "merge"))

	// Until the validation, lists keep their indexes, by which Ignition says where a mistake is.
	r.storage(&cfg.Storage, v.Get("storage"))
	r.units(cfg.Systemd.Units, v.Get("systemd", "units"))
	templates := r.markUnits(cfg.Systemd.Units, v.Get("systemd", "units"))
	r.refuseUnusedMarks()
	r.passwd(&cfg.Passwd, v.Get("passwd"))
	r.firstBoot(&cfg, v)
	arguments := r.kernelArguments(cfg.KernelArguments, v.Get("kernelArguments"))
	cfg.KernelArguments = types.KernelArguments{}
	for _, finding := range Validate(cfg) {
		finding.locate(v).Refusef(finding.Fatal, "%s", v.SpellKeys(finding.Message))
	}
	cfg.KernelArguments = arguments
	r.settle(&cfg, templates)
	if len(fragments) > 0 {
		return r.Outside.Merge(append([]types.Config{cfg}, fragments...))
	}
	return cfg
}

func decode(v manifest.Value) (types.Config, manifest.Value) {
	at := v.Get("ignition", "version")
	version := at.Text()
	switch schema, ok := spec3[version]; {
	case ok:
		return manifest.DecodeOlder[types.Config](v, schema), v
	case slices.Contains(spec2Versions, version):
		return spec2.Translate(v)
	case v.IsEmpty():
	case !v.IsMapping():
		v.Errorf("this is not an Ignition config; write it as a mapping that has ignition.version")
	case version == "":
		at.Errorf("the Ignition version is missing; write one, such as %s", Version)
	case spec3[version+".0"] != nil || slices.Contains(spec2Versions, version+".0"):
		at.Errorf("an Ignition version has three parts; write %s.0", version)
	default:
		at.Errorf("Ignition version %s is not supported; write one of 2.0.0 to 2.3.0, or 3.0.0 to %s",
			manifest.Quote(version), latest)
	}
	return types.Config{}, v
}

// settle finishes the normal form with the steps that would hide mistakes from the validation, or misplace them.
func (r Reader) settle(cfg *types.Config, templates map[**string]string) {
	storage := &cfg.Storage
	for i := range storage.Files {
		storage.Files[i].Append = slices.DeleteFunc(storage.Files[i].Append, func(a types.Resource) bool { return a.Source == nil })
		settleNode(&storage.Files[i].Node)
		storage.Files[i].Overwrite = nil // A file or a link is always replaced.
	}
	for i := range storage.Directories {
		settleNode(&storage.Directories[i].Node)
	}
	for i := range storage.Links {
		settleNode(&storage.Links[i].Node)
		if link := &storage.Links[i]; !firstboot.LeavesLink(link.Path) {
			link.Overwrite = nil // Only first boot asks, and only about these.
		}
	}
	for i := range cfg.Systemd.Units {
		unit := &cfg.Systemd.Units[i]
		r.keep(unit.Contents)
		for _, dropin := range unit.Dropins {
			r.keep(dropin.Contents)
		}
	}
	for text, ref := range templates {
		*text = new(ref)
	}
	Sort(cfg)
}

// settleNode gives root one spelling.
func settleNode(n *types.Node) {
	if n.User.Name != nil && *n.User.Name == "root" {
		n.User = types.NodeUser{ID: new(0)}
	}
	if n.Group.Name != nil && *n.Group.Name == "root" {
		n.Group = types.NodeGroup{ID: new(0)}
	}
}

func (r Reader) keep(text *string) {
	if text != nil {
		*text = r.Store.Put([]byte(*text))
	}
}

// Sort orders, in place, the lists whose order has no meaning.
func Sort(cfg *types.Config) {
	sortByKey(cfg.Storage.Files)
	sortByKey(cfg.Storage.Directories)
	sortByKey(cfg.Storage.Links)
	sortByKey(cfg.Systemd.Units)
	sortByKey(cfg.Passwd.Users)
	sortByKey(cfg.Passwd.Groups)
	// The inner lists of a merged config may still belong to the configs that it was made of.
	for i := range cfg.Systemd.Units {
		unit := &cfg.Systemd.Units[i]
		unit.Dropins = slices.Clone(unit.Dropins)
		sortByKey(unit.Dropins)
	}
	for i := range cfg.Passwd.Users {
		user := &cfg.Passwd.Users[i]
		user.Groups = slices.Sorted(slices.Values(user.Groups))
	}
	slices.Sort(cfg.KernelArguments.ShouldNotExist)
}

func sortByKey[T interface{ Key() string }](entries []T) {
	slices.SortFunc(entries, func(a, b T) int { return cmp.Compare(a.Key(), b.Key()) })
}

func (r Reader) note(kind Kind, name string, at manifest.Value) {
	r.Positions[Entry{kind, name}] = at.Position()
}

// unsetEmpty takes "" for unset, as generators mean it.
func unsetEmpty(fields ...**string) {
	for _, field := range fields {
		if *field != nil && **field == "" {
			*field = nil
		}
	}
}

// HasControl reports whether s has a character that ends a line or a C string, or that a terminal acts on.
func HasControl(s string) bool {
	return strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r >= 0x7f && r < 0xa0 })
}

// unique drops repeats, keeping the first of each.
func unique[T comparable](items []T) []T {
	seen := make(map[T]bool, len(items))
	return slices.DeleteFunc(items, func(item T) bool {
		repeat := seen[item]
		seen[item] = true
		return repeat
	})
}
