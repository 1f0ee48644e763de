package input

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/lockstep-fleet/lockstep/internal/text"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// isKustomization is why such a file is skipped, unless checkKustomization refuses it.
const isKustomization = "it is a kustomization that changes no config"

var (
	kustomizationNames = []string{"kustomization.yaml", "kustomization.yml", "Kustomization"}
	// listingKeys name the files and folders that a kustomization is built from.
	listingKeys = []string{"resources", "bases"}
	// generatingKeys add objects of any kind.
	generatingKeys = []string{"components", "generators", "helmCharts", "helmChartInflationGenerator"}
	// harmlessKeys change nothing that Lockstep reads. Any other key is taken to, so that a new one is not passed over.
	harmlessKeys = []string{
		"apiVersion", "kind", "metadata", "namespace", "images", "replicas", "sortOptions", "buildMetadata",
		"configMapGenerator", "secretGenerator", "generatorOptions",
	}
)

// checkKustomization refuses a kustomization whose build would give other configs than its folder does. It returns nil
// for one that only lists the folder's configs, and for one that has to do with no config.
func (in *Input) checkKustomization(src *source) *pb.Diagnostic {
	dir, _ := filepath.Split(src.name())
	refuse := func(line int, field, what string) *pb.Diagnostic {
		return &pb.Diagnostic{
			Severity: pb.Severity_SEVERITY_ERROR, File: src.name(), Line: int32(line), Field: field,
			Message: fmt.Sprintf("%s, and Lockstep reads a folder's files as they are; "+
				"run `kustomize build %s | lockstep apply -f -`, or name each file with its own -f", what, dir),
		}
	}
	fields, err := readKustomization(src.path)
	if err != nil {
		return refuse(0, "", "the kustomization cannot be read ("+err.Error()+")")
	}
	folder := filepath.Dir(src.absolute)
	configs := in.configsIn(folder)
	leftOut := slices.Clone(configs)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		switch value := fields[key]; {
		case value.Value == "" && len(value.Content) == 0, value.Tag == "!!null", slices.Contains(harmlessKeys, key):
		case slices.Contains(listingKeys, key):
			for _, item := range value.Content {
				listed := item.Value
				if !filepath.IsAbs(listed) {
					listed = filepath.Join(folder, listed)
				}
				switch {
				case !in.looksAt(listed):
					return refuse(item.Line, key, "the kustomization lists something that is not among the files read")
				case !within(listed, folder) && len(in.configsIn(listed)) > 0:
					return refuse(item.Line, key, "the kustomization builds on configs outside its folder")
				}
				// A folder that is listed has a kustomization of its own, which is checked in its turn.
				leftOut = slices.DeleteFunc(leftOut, func(s *source) bool { return within(s.absolute, listed) })
			}
		case len(configs) > 0 || slices.Contains(generatingKeys, key):
			return refuse(value.Line, key, "the kustomization may change or add configs with this")
		}
	}
	if len(leftOut) > 0 {
		var names []string
		for _, s := range leftOut {
			names = append(names, s.name())
		}
		return refuse(fields["resources"].Line, "resources", "the kustomization leaves out "+text.Some(names, 3, ", "))
	}
	return nil
}

func readKustomization(path string) (map[string]yaml.Node, error) {
	data, err := readAtMost(path, nil, fileLimit)
	if err != nil {
		return nil, err
	}
	if data, err = text.Decode(data); err != nil {
		return nil, err
	}
	var fields map[string]yaml.Node
	err = yaml.Unmarshal(data, &fields)
	return fields, err
}

// configsIn returns the files at or below a path that are read, but for Butane and Ignition, which kustomize
// cannot list.
func (in *Input) configsIn(path string) []*source {
	return slices.DeleteFunc(in.wanted(), func(s *source) bool {
		return s.path == stdinPath || hasExtension(s.path, ownExtensions) || !within(s.absolute, path)
	})
}

// looksAt reports whether the input has a file at or below a path, and judges that file by its contents.
func (in *Input) looksAt(path string) bool {
	return slices.ContainsFunc(in.sources, func(s *source) bool {
		return s.skipped != isSpare && within(s.absolute, path)
	})
}

func within(path, dir string) bool {
	const separator = string(filepath.Separator)
	return strings.HasPrefix(path+separator, strings.TrimSuffix(dir, separator)+separator)
}
