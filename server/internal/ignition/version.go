package ignition

import (
	"fmt"
	"mime"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/coreos/ignition/v2/config/shared/errors"
	"github.com/coreos/ignition/v2/config/util"
	"github.com/coreos/ignition/v2/config/v3_0"
	"github.com/coreos/ignition/v2/config/v3_1"
	"github.com/coreos/ignition/v2/config/v3_2"
	"github.com/coreos/ignition/v2/config/v3_3"
	"github.com/coreos/ignition/v2/config/v3_4"
	"github.com/coreos/ignition/v2/config/v3_5"
	"github.com/coreos/ignition/v2/config/v3_5/types"
	"github.com/coreos/ignition/v2/config/v3_6_experimental"
	"github.com/coreos/vcontext/report"

	"github.com/lockstep-fleet/lockstep/internal/canonical"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

const mediaType = "application/vnd.coreos.ignition+json"

// version is the minor number of an Ignition spec 3.
type version int

const (
	withHeaders         version = 1
	withKernelArguments version = 3
	// usual has every field, and lacks only the set-uid, set-gid and sticky bits.
	usual  version = 5
	latest version = 6
	// unasked is for a client that names no version, such as curl. What it fetches may be meant for an older
	// Ignition, so it gets the usual version unless the config needs the latest.
	unasked = latest + 1
)

func (v version) String() string {
	if v == unasked {
		return "any"
	}
	return fmt.Sprintf("3.%d.0", int(v))
}

// settle returns the version in which to serve a spec.
func (v version) settle(spec *pb.MachineSpec) version {
	const specialBits = 0o7000
	switch {
	case v != unasked:
		return v
	case slices.ContainsFunc(spec.GetFiles(), func(f *pb.File) bool { return f.GetMode()&specialBits != 0 }),
		slices.ContainsFunc(spec.GetDirectories(), func(d *pb.Directory) bool { return d.GetMode()&specialBits != 0 }):
		return latest
	}
	return usual
}

// parsers are Ignition's own, by version.
var parsers = [latest + 1]func([]byte) (report.Report, error){
	judge(v3_0.Parse), judge(v3_1.Parse), judge(v3_2.Parse), judge(v3_3.Parse), judge(v3_4.Parse), judge(v3_5.Parse),
	judge(v3_6_experimental.Parse),
}

// parserName is what a version's parser calls it. The library has 3.6 under the name that it had before it was stable.
func (v version) parserName() string {
	if v == latest {
		return v.String() + "-experimental"
	}
	return v.String()
}

func judge[Config any](parse func([]byte) (Config, report.Report, error)) func([]byte) (report.Report, error) {
	return func(data []byte) (report.Report, error) {
		_, findings, err := parse(data)
		return findings, err
	}
}

var spec3 = regexp.MustCompile(`^3(?:\.(\d{1,4})(?:\.\d+)?)?(-experimental)?$`)

// negotiate picks the version for some Accept headers. Every Ignition also accepts */*, and then fails on a version that it
// does not know, so that counts only from a client that does not name Ignition's type.
func negotiate(accept []string) (version, error) {
	best, bestQuality, named := unasked, 0.0, false
	for item := range strings.SplitSeq(strings.Join(accept, ","), ",") {
		if kind, _, _ := strings.Cut(item, ";"); !strings.EqualFold(strings.TrimSpace(kind), mediaType) {
			continue
		}
		named = true
		_, parameters, err := mime.ParseMediaType(item)
		quality := 1.0
		if q, given := parameters["q"]; given {
			quality, err = strconv.ParseFloat(q, 64)
		}
		if v, known := highest(parameters["version"]); err == nil && known && quality > bestQuality {
			best, bestQuality = v, quality
		}
	}
	if named && bestQuality == 0 {
		return 0, refusal{http.StatusNotAcceptable, fmt.Sprintf("this server has Ignition specs %s to %s, and the Accept header asks for "+
			"none of them; spec 2 needs an image with Ignition 2.0 or later", version(0), latest)}
	}
	return best, nil
}

// highest returns the latest version that a client reads if it reads the named one.
func highest(name string) (v version, known bool) {
	if name == "" {
		return unasked, true
	}
	parts := spec3.FindStringSubmatch(name)
	if parts == nil {
		return 0, false
	}
	minor, _ := strconv.Atoi(parts[1]) // None is 0.
	if parts[2] != "" {
		minor-- // An experimental spec comes before the stable one of its number.
	}
	return min(version(minor), latest), minor >= 0
}

// translate spells a config in a version. Within spec 3, each version only adds fields and values, so a config that uses none
// of the later ones needs no other change. Ignition would skip a field or a mode bit that it does not know, with a
// warning; here that refuses.
func translate(cfg types.Config, v version) ([]byte, error) {
	cfg.Ignition.Version = v.parserName()
	dropDefaults(&cfg.Storage)
	findings, err := parsers[v](canonical.JSON(outline(cfg)))
	var faults []string
	for _, finding := range findings.Entries {
		switch field := strings.TrimPrefix(finding.Context.String(), "$."); {
		case strings.HasPrefix(strings.ToLower(finding.Message), "unused key"):
			faults = append(faults, "it has no "+field)
		case finding.Message == errors.ErrModeSpecialBits.Error():
			faults = append(faults, field+" has a set-uid, set-gid or sticky bit, which needs spec "+latest.String())
		case finding.Kind.IsFatal():
			faults = append(faults, field+": "+finding.Message)
		}
	}
	if len(faults) == 0 && err != nil {
		faults = []string{err.Error()}
	}
	if len(faults) > 0 {
		slices.Sort(faults)
		return nil, refusal{http.StatusNotAcceptable, fmt.Sprintf("Ignition spec %s cannot carry this pool's config (%s); "+
			"boot an image with a later Ignition, or change the config", v, strings.Join(faults, "; "))}
	}
	cfg.Ignition.Version = v.String()
	return append(canonical.JSON(cfg), '\n'), nil
}

// dropDefaults unsets the later fields that only ask for what earlier versions do anyway.
func dropDefaults(storage *types.Storage) {
	drop := func(flag **bool) {
		if util.IsFalse(*flag) {
			*flag = nil
		}
	}
	for _, disk := range storage.Disks {
		for i := range disk.Partitions {
			drop(&disk.Partitions[i].Resize)
		}
	}
	for i := range storage.Luks {
		drop(&storage.Luks[i].Discard)
		drop(&storage.Luks[i].Cex.Enabled)
	}
}

// outline is a config without its files' inline contents, which mean the same in every version and are slow to validate.
func outline(cfg types.Config) types.Config {
	cfg.Storage.Files = slices.Clone(cfg.Storage.Files)
	for i := range cfg.Storage.Files {
		file := &cfg.Storage.Files[i]
		file.Contents, file.Append = hollow(file.Contents), slices.Clone(file.Append)
		for j, fragment := range file.Append {
			file.Append[j] = hollow(fragment)
		}
	}
	return cfg
}

func hollow(r types.Resource) types.Resource {
	if r.Source != nil && strings.HasPrefix(*r.Source, "data:") {
		return inline(nil)
	}
	return r
}
