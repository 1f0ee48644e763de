package ignition

import (
	"fmt"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	"github.com/lockstep-fleet/lockstep/internal/text"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// The limits on configs that are reached through merge and replace.
const (
	maxFragmentDepth = 10
	maxFragments     = 10_000
)

// replacement returns the config that stands in for cfg, if it names one that can be had.
func (r Reader) replacement(cfg *types.Config, v manifest.Value) (types.Config, bool) {
	res, at := &cfg.Ignition.Config.Replace, v.Get("ignition", "config", "replace")
	name := r.nameOf(res, at)
	data, ok := r.follow(res, at)
	if !ok {
		return types.Config{}, false
	}
	rest := *cfg
	if rest.Ignition = (types.Ignition{Config: types.IgnitionConfig{Merge: cfg.Ignition.Config.Merge}}); !canonical.IsUnset(rest) {
		at.Warnf("the rest of this config is ignored, as in Ignition; to keep it, write merge in place of replace")
	}
	// Its own remote files may need the certificates of the config that it replaces.
	trust := types.Config{Ignition: types.Ignition{Version: Version, Security: cfg.Ignition.Security}}
	return r.Outside.Merge([]types.Config{trust, r.fragment(name, data, at)}), true
}

// fragments reads the configs to merge, in order. It leaves in refs only those that cannot be had.
func (r Reader) fragments(refs *types.IgnitionConfig, v manifest.Value) []types.Config {
	var (
		read []types.Config
		left []types.Resource
	)
	names := map[string]string{} // As in Ignition, each source may be given once.
	for i := range refs.Merge {
		res, at := &refs.Merge[i], v.Index(i)
		name, errors := r.nameOf(res, at), r.Outside.Parser.Report.Errors()
		source := res.Key()
		switch data, ok := r.follow(res, at); {
		case ok && names[source] != "":
			at.Errorf("%s is the same config as %s; keep one", name, names[source])
		case ok:
			names[source], read = name.String(), append(read, r.fragment(name, data, at))
		case r.Outside.Parser.Report.Errors() > errors, r.Outside.exhausted:
		case isRemote(res):
			left = append(left, *res)
		default:
			at.Errorf(`this names no config; write an https URL or a data URL as its source`)
		}
	}
	refs.Merge = left
	return read
}

func (r Reader) follow(res *types.Resource, at manifest.Value) ([]byte, bool) {
	if res.Source == nil || *res.Source == "" {
		r.resource(res, at, nil)
		return nil, false
	}
	switch r.Outside.followed++; {
	case r.Outside.exhausted:
	case r.depth >= maxFragmentDepth:
		at.Errorf("configs refer to each other past the limit of %d levels; look for one that leads back to itself", maxFragmentDepth)
	case r.Outside.followed > maxFragments:
		at.Errorf("the input refers to more than the limit of %d configs; apply it in parts", maxFragments)
	default:
		return r.load(res, at)
	}
	// What is wrong once in a cycle is wrong on every way round it.
	r.Outside.exhausted, *res = true, types.Resource{}
	return nil, false
}

// fragmentName stands for a file's name in the diagnostics of a config that is referred to.
type fragmentName struct {
	file string
	// An inline config lies so many levels below a line of the file.
	line, levels int
}

func (n fragmentName) String() string {
	switch n.levels {
	case 0:
		return n.file
	case 1:
		return fmt.Sprintf("%s (the config on line %d)", n.file, n.line)
	}
	return fmt.Sprintf("%s (the config on line %d, %d levels down)", n.file, n.line, n.levels)
}

func (r Reader) nameOf(res *types.Resource, at manifest.Value) fragmentName {
	switch place := at.Position(); {
	case at.Get("local").Text() != "":
		return fragmentName{file: at.Get("local").Text()}
	case isRemote(res):
		return fragmentName{file: text.RemoteURL(*res.Source)}
	case r.within.levels > 0:
		return fragmentName{r.within.file, r.within.line, r.within.levels + 1}
	default:
		return fragmentName{place.File, place.Line, 1}
	}
}

func (r Reader) fragment(name fragmentName, data []byte, at manifest.Value) types.Config {
	r.depth, r.within = r.depth+1, name
	cfg := types.Config{Ignition: types.Ignition{Version: Version}}
	count, errors := 0, r.Outside.Parser.Report.Errors()
	for doc := range r.Outside.Parser.Documents(name.String(), data) {
		switch count++; {
		case count > 1:
			doc.Errorf("a config that is referred to must be one document; give each its own entry under merge")
		case doc.Get("variant").IsSet():
			at.Errorf("%s is Butane, and only Ignition can be merged; convert it with `lockstep render -o ignition`, "+
				"or apply it as a config of its own", name)
		default:
			cfg = r.Read(doc)
		}
	}
	if count == 0 && r.Outside.Parser.Report.Errors() == errors {
		at.Errorf("%s is empty; it must be an Ignition config", name)
	}
	return cfg
}
