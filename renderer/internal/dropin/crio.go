package dropin

import (
	"regexp"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// crioPrefix sorts after 10-crio.conf, in which CRI-O's own packages set default_runtime. MCO's "01-" would lose to it.
const crioPrefix = "/etc/crio/crio.conf.d/20-ctrcfg-"

// crioOptions has, for each field of containerRuntimeConfig, its type and the TOML that it becomes.
var crioOptions = []struct {
	field string
	read  fieldType
	toml  func(setting) string
}{
	{"additionalArtifactStores", stores(false), func(s setting) string { return runtime("additional_artifact_stores")(storePaths(s, "", "")) }},
	{"additionalImageStores", mustExist(stores(false)), func(s setting) string { return storage(storePaths(s, "overlay.imagestore=", "")) }},
	// With ":ref", which MCO adds too, a store is told which image a layer is of. Lazy pulling needs that.
	{"additionalLayerStores", mustExist(stores(true)), func(s setting) string {
		return storage(storePaths(s, "overlay.additionallayerstore=", ":ref"))
	}},
	{"defaultRuntime", word("crun", "runc"), runtime("default_runtime")},
	{"logLevel", word("fatal", "panic", "error", "warn", "info", "debug", "trace"), runtime("log_level")},
	{"logSizeMax", logSizeMax, runtime("log_size_max")},
	{"overlaySize", overlaySize, func(s setting) string { return storage(list{"overlay.size=" + s.(text)}) }},
	{"pidsLimit", pidsLimit, runtime("pids_limit")},
}

// ContainerRuntime translates the spec of a ContainerRuntimeConfig. It gives a file for each field, so objects that set
// different fields add up.
func ContainerRuntime(spec manifest.Value) Translation {
	manifest.Decode[struct {
		PoolSelector manifest.Skipped `json:"machineConfigPoolSelector"`
		Config       manifest.Skipped `json:"containerRuntimeConfig"`
	}](spec)
	v, schema := spec.Get("containerRuntimeConfig"), fields{}
	for _, option := range crioOptions {
		schema[option.field] = option.read
	}
	config, _ := schema.read(v).(table)
	if v.IsEmpty() {
		v.Warnf("nothing is set, so the object changes nothing; write a field such as logLevel")
	}
	out := Translation{Spec: table{"containerRuntimeConfig": config}.json()}
	for _, option := range crioOptions {
		if value := config[option.field]; value != nil {
			out.Files = append(out.Files, File{Path: crioPrefix + option.field + ".conf", Text: option.toml(value), From: v.Get(option.field)})
		}
	}
	return out
}

func runtime(key string) func(setting) string {
	return func(s setting) string { return "[crio.runtime]\n" + key + " = " + s.json() + "\n" }
}

// storage relies on CRI-O adding each drop-in's storage_option to those of storage.conf and of earlier drop-ins.
func storage(options list) string { return "[crio]\nstorage_option = " + options.json() + "\n" }

func word(words ...string) fieldType {
	return func(v manifest.Value) setting {
		s := manifest.Decode[string](v)
		if slices.Contains(words, s) {
			return text(s)
		}
		if s != "" {
			v.Errorf("the value is not known; write one of %s", strings.Join(words, ", "))
		}
		return nil
	}
}

func pidsLimit(v manifest.Value) setting {
	const least = 20
	n := manifest.Decode[*int](v)
	if n == nil {
		return nil
	}
	if *n > 0 && *n < least {
		v.Errorf("containers cannot start with so few processes; write at least %d, or -1 for no limit", least)
	}
	return number(int64(*n))
}

// size is 0 for what is unset, which is also how a cluster's export spells that.
func size(v manifest.Value) int64 {
	const largest = 1 << 60
	s := manifest.Decode[string](v)
	if s == "" {
		return 0
	}
	q, ok := parseQuantity(s)
	if !ok || q.CmpInt64(largest) > 0 || q.CmpInt64(-largest) < 0 {
		v.Errorf("this is not a size; write bytes, or a number and a unit, such as 50Mi or 8G")
		return 0
	}
	return q.Value()
}

func logSizeMax(v manifest.Value) setting {
	const least = 8192
	bytes := size(v)
	if bytes == 0 {
		return nil
	}
	if bytes > 0 && bytes < least {
		v.Errorf("CRI-O does not start with so small a log; write at least %d bytes, or -1 for no limit", least)
	}
	return number(bytes)
}

// sharedSize is a size that Kubernetes and containers/storage can both parse.
var sharedSize = regexp.MustCompile(`^\d+[kMGT]$`)

func overlaySize(v manifest.Value) setting {
	bytes := size(v)
	if bytes < 0 {
		v.Errorf("the size is negative; write one such as 8G, or leave the key out for no limit")
	}
	if bytes <= 0 {
		return nil
	}
	v.Noticef("CRI-O does not start with this unless its storage is on XFS that is mounted with project quotas")
	// To containers/storage 8G is 8 GiB. MCO hands it on as it is, and the quota must not shrink on the way from there.
	if sharedSize.MatchString(v.Text()) {
		return text(v.Text())
	}
	return text(number(bytes))
}

// storePath has no room for the "," and ":" that separate storage options.
var storePath = regexp.MustCompile(`^/[\w/.-]{1,255}$`)

func stores(layers bool) fieldType {
	store := func(v manifest.Value) setting {
		path := manifest.Decode[struct {
			Path string `json:"path"`
		}](v).Path
		if layers {
			path = strings.TrimSuffix(path, ":ref")
		}
		if !storePath.MatchString(path) {
			v.Get("path").Errorf(`this is not a store's path; write an absolute one of at most 256 letters, digits and "/._-"`)
			return nil
		}
		return table{"path": text(path)}
	}
	return func(v manifest.Value) setting {
		if all, _ := listOf(store)(v).(list); len(all) > 0 {
			return all
		}
		return nil
	}
}

func mustExist(read fieldType) fieldType {
	return func(v manifest.Value) setting {
		s := read(v)
		if s != nil {
			v.Noticef("CRI-O does not start unless each of these folders exists")
		}
		return s
	}
}

func storePaths(all setting, prefix, suffix text) list {
	var paths list
	for _, store := range all.(list) {
		paths = append(paths, prefix+store.(table)["path"].(text)+suffix)
	}
	return paths
}
