package machineconfig

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/placement"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/extras"
	"github.com/lockstep-fleet/lockstep/renderer/internal/ignition"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Reader reads the configs of one file.
type Reader struct {
	// Role is for configs that name none.
	Role string
	// ForApply refuses what cannot be pinned or placed.
	ForApply bool
	// Store receives the contents.
	Store *content.Store
	// Local reads what a Butane file's local paths name. It is nil if the file has no folder.
	Local func(path string, tree bool) ([]*lockstepv1.LocalFile, error)
	// Outside resolves what a config refers to.
	Outside *ignition.Outside

	unnamed int
}

// Read returns the config in a document, and false if it has none. The config is of no use if errors were reported.
func (r *Reader) Read(doc manifest.Value) (Config, bool) {
	meta, ok := manifest.Object(doc)
	if !ok {
		return Config{}, false
	}
	c := Config{
		Name:      r.name(meta.Name, doc.Get("metadata", "name")),
		Unnamed:   meta.Name == "",
		Labels:    r.labels(meta.Labels, doc.Get("metadata", "labels")),
		Release:   cmp.Or(meta.Annotations[releaseAnnotation], meta.Annotations[mcoReleaseAnnotation]),
		File:      doc.Position().File,
		Placed:    doc.Get("metadata", "labels").Position(),
		Positions: map[ignition.Entry]manifest.Position{},
	}
	spec := doc.Get("spec")
	c.Spec.Settings = readSettings(spec, c.Positions)
	generated := meta.Annotations[generatedAnnotation] != ""
	c.Spec.OSImage = r.image(c.Spec.OSImage, generated, spec.Get("osImageURL"))
	c.Spec.ExtensionsImage = r.image(c.Spec.ExtensionsImage, generated, spec.Get("baseOSExtensionsContainerImage"))
	marks := extras.ReadMarks(spec.Get("lockstep"))
	r.ignition(&c, func(in ignition.Reader) types.Config {
		in.Marks = marks
		return in.Read(spec.Get("config"))
	})
	c.Sources, c.NodeValuesAt = marks.Sources, spec.Get("lockstep", "nodeValues").Position()
	c.Spec.Extras = extras.ReadPrinted(spec.Get("lockstep"), c.Spec.Ignition, c.Positions)
	return c, true
}

// ignition gives c its Ignition part. The config must have its name and its map of positions.
func (r *Reader) ignition(c *Config, read func(ignition.Reader) types.Config) {
	c.Spec.Ignition = read(ignition.Reader{Config: c.Name, ForApply: r.ForApply, Store: r.Store, Positions: c.Positions, Outside: r.Outside})
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

func (r *Reader) name(name string, at manifest.Value) string {
	switch {
	case name == "":
		return r.nameFromFile(at)
	case manifest.IsName(name):
	case manifest.IsName(strings.Map(foldName, name)):
		at.Warnf("Kubernetes would not take the name %s; %s", manifest.Quote(name), manifest.NameRule)
	default:
		at.Errorf("%s is not a name; %s", manifest.Quote(name), manifest.NameRule)
	}
	return name
}

// foldName maps the characters that are harmless in a name, though Kubernetes refuses them, to ones that it takes.
func foldName(r rune) rune {
	switch {
	case r == '_':
		return '-'
	case r >= 'A' && r <= 'Z':
		return 'a'
	}
	return r
}

// nameFromFile gives names that sort in document order, and that stay when documents are added at the end.
func (r *Reader) nameFromFile(at manifest.Value) string {
	file := strings.ReplaceAll(at.Position().File, `\`, "/")
	base := path.Base(file)
	name := strings.Trim(notInName.ReplaceAllString(strings.ToLower(strings.TrimSuffix(base, path.Ext(base))), "-"), "-")
	if r.unnamed++; r.unnamed > 1 {
		name += fmt.Sprintf("-%05d", r.unnamed)
	}
	// A pipe's name says nothing of what came through it.
	piped := file == "<stdin>" || file == "/dev/stdin" || strings.HasPrefix(file, "/dev/fd/") || strings.HasPrefix(file, "/proc/")
	if piped || !manifest.IsName(name) {
		fix := "write metadata.name, or save Butane or Ignition as a file"
		if at.Position().Field == "name" {
			fix = "write one, such as name: 50-web"
		}
		at.Errorf("the config has no name, and there is no file name to make one of; %s", fix)
		return ""
	}
	return name
}

func (r *Reader) labels(labels map[string]string, at manifest.Value) map[string]string {
	if labels == nil {
		labels = map[string]string{}
	}
	if len(placement.Roles(labels)) == 0 && r.Role != "" {
		labels[RoleLabel] = r.Role
	}
	if len(labels) == 0 && strings.HasSuffix(at.Position().Field, "pools") {
		at.Refusef(r.ForApply, "the config belongs to no pool; write one such as pools: [worker], or pass --pool")
	} else if len(labels) == 0 {
		fix := "pass --pool, or write the label " + RoleLabel
		if !strings.HasPrefix(at.Position().Field, "metadata") && !strings.Contains(at.Position().Field, ".metadata") {
			fix = "pass --pool"
		}
		at.Refusef(r.ForApply, "the config has no labels, so it belongs to no pool; %s", fix)
	}
	return labels
}

var (
	packageName     = regexp.MustCompile(`^\w[\w.+-]{0,254}$`)
	knownExtensions = []string{
		"ipsec", "kerberos", "kernel-devel", "sandboxed-containers", "sysstat", "two-node-ha", "usbguard",
	}
)

func readSettings(spec manifest.Value, positions map[ignition.Entry]manifest.Position) Settings {
	s := manifest.Decode[struct {
		Config manifest.Skipped `json:"config"`
		Extras manifest.Skipped `json:"lockstep"`
		Settings
	}](spec).Settings
	return normalizeSettings(s, spec, positions)
}

func normalizeSettings(s Settings, spec manifest.Value, positions map[ignition.Entry]manifest.Position) Settings {
	s.KernelArguments = ignition.Arguments(s.KernelArguments, spec.Get("kernelArguments"), positions)

	for i, name := range s.Extensions {
		at := spec.Get("extensions").Index(i)
		positions[ignition.Entry{Kind: ignition.Extension, Name: name}] = at.Position()
		switch {
		case name == "" || slices.Contains(knownExtensions, name):
		case packageName.MatchString(name):
			at.Warnf("the extension %s is not known, and is taken for a package; %s", manifest.Quote(name),
				manifest.Suggest(name, knownExtensions))
		default:
			at.Errorf(`%s is not an extension; write one name an item, of letters, digits and "_.+-", with no "-" first`,
				manifest.Quote(name))
		}
	}
	slices.Sort(s.Extensions)
	s.Extensions = slices.DeleteFunc(slices.Compact(s.Extensions), func(name string) bool { return name == "" })

	switch at := spec.Get("kernelType"); s.KernelType {
	case "", "default":
		s.KernelType = ""
	case "realtime", "64k-pages":
		positions[ignition.Entry{Kind: ignition.KernelType, Name: s.KernelType}] = at.Position()
	default:
		at.Errorf(`%s is not a kernel type; write "default", "realtime" or "64k-pages"`, manifest.Quote(s.KernelType))
	}
	return s
}

var imageReference = regexp.MustCompile(
	`^((?:\[[0-9a-fA-F:]+\]|[a-zA-Z0-9][\w.-]*)(?::\d+)?(?:/\w[\w.-]*)*)(?::\w[\w.-]*)?(@sha256:[0-9a-f]{64})?$`)

func (r *Reader) image(image string, generated bool, at manifest.Value) string {
	const longest = 1024
	image = strings.TrimSpace(image)
	if generated && image != "" {
		at.Warnf("ignored, as in MCO, because its controller generated this config; to use the image, remove the annotation %s",
			generatedAnnotation)
		return ""
	}
	if strings.HasPrefix(image, "-") || ignition.HasControl(image) || len(image) > longest {
		at.Errorf("this is not an image; write REGISTRY/NAME@sha256:DIGEST")
		return image
	}
	switch match := imageReference.FindStringSubmatch(image); {
	case image == "":
	case match == nil:
		// The text is not quoted, as a URL may have a password in it.
		at.Refusef(r.ForApply, "this is not an image that a machine could pull; write REGISTRY/NAME@sha256:DIGEST")
	case match[2] == "":
		return r.pinImage(image, match[1], at)
	}
	return image
}

var imageDigest = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// pinImage replaces a tag, which can move, with the digest that it stands for.
func (r *Reader) pinImage(image, repository string, at manifest.Value) string {
	fix := fmt.Sprintf("write %s@DIGEST with the digest from `skopeo inspect --format '{{.Digest}}' docker://%s`", repository, image)
	switch pin, err := r.Outside.Resolve(ignition.Reference{Kind: lockstepv1.PinKind_PIN_KIND_IMAGE, Name: image}); {
	case err != nil:
		at.Errorf("the image's tag cannot be resolved: %v; mend that, or %s", err, fix)
	case imageDigest.MatchString(pin.GetDigest()):
		at.Noticef("pinned %s to %s", image, pin.GetDigest())
		return repository + "@" + pin.GetDigest()
	case r.ForApply:
		at.Errorf("the image is named by a tag, which can move, and it has not been resolved; %s", fix)
	default:
		at.Noticef("the image is named by a tag, which `apply` and `plan` resolve to a digest")
	}
	return image
}
