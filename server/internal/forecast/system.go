package forecast

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep-fleet/lockstep/internal/text"

	"github.com/lockstep-fleet/lockstep/internal/blob"
	"github.com/lockstep-fleet/lockstep/internal/desired"
	"github.com/lockstep-fleet/lockstep/internal/disruption"
	pb "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
)

// credit names the config behind each detail, whose value is the name of an origin.
func (c *comparison) credit(kind string, all []*pb.Detail) []*pb.Detail {
	for _, d := range all {
		d.Config = cmp.Or(c.to.configOf(kind, d.GetAfter()), c.from.configOf(kind, d.GetBefore()))
	}
	return all
}

func (c *comparison) compareOS() {
	a, b := c.from.Spec, c.to.Spec
	var told []*pb.Detail
	verdict := same
	for _, field := range []struct{ kind, name, before, after string }{
		{"osImage", "image", a.GetOsImage(), b.GetOsImage()},
		{"kernelType", "kernel type", a.GetKernelType(), b.GetKernelType()},
		{"extensionsImage", "extensions image", a.GetExtensionsImage(), b.GetExtensionsImage()},
	} {
		if field.before != field.after {
			told = append(told, c.credit(field.kind, []*pb.Detail{{Name: field.name, Before: field.before, After: field.after}})...)
		}
	}
	extensions := c.credit("extension", items("extension", a.GetExtensions(), b.GetExtensions()))
	if told = append(told, extensions...); len(extensions) > 0 {
		verdict = maybe
	}
	if len(told) == 0 {
		return
	}
	verdict = max(verdict, compareValues(a.GetOsImage(), b.GetOsImage()), compareValues(a.GetKernelType(), b.GetKernelType()),
		compareValues(packageSource(a), packageSource(b)))
	d := c.difference(desired.Key{Kind: "os"}, true, true)
	if d.Details = told; a.GetOsImage() != b.GetOsImage() {
		image := c.to.origins[desired.Key{Kind: "osImage", Name: b.GetOsImage()}]
		d.Config, d.Overrides = image.GetConfig(), image.GetOverrides()
	}
	if verdict != same {
		c.price(d, change{Change: disruption.Change{Kind: disruption.Other, Name: "the OS"}, sure: verdict == differs})
	}
}

// packageSource is the extensions image, if anything comes from it.
func packageSource(spec *pb.MachineSpec) string {
	if len(spec.GetExtensions()) == 0 && spec.GetKernelType() == "" {
		return ""
	}
	return spec.GetExtensionsImage()
}

func (c *comparison) compareKernel() {
	before, after := c.from.Spec.GetKernelArguments(), c.to.Spec.GetKernelArguments()
	wereAbsent, areAbsent := c.from.Spec.GetAbsentKernelArguments(), c.to.Spec.GetAbsentKernelArguments()
	if slices.Equal(before, after) && slices.Equal(wereAbsent, areAbsent) {
		return
	}
	if c.Blinded {
		before, after, wereAbsent, areAbsent = public(before), public(after), public(wereAbsent), public(areAbsent)
	}
	absent := items("must be absent", wereAbsent, areAbsent)
	d := c.difference(desired.Key{Kind: "kernelArguments"}, true, true)
	d.Details = c.credit("kernelArgument", append(items("argument", before, after), absent...))
	masked := func(arguments ...string) string {
		shown := make([]string, len(arguments))
		for i, argument := range arguments {
			shown[i] = maskArgument(argument, c.Contents)
		}
		return strings.Join(shown, " ")
	}
	for _, told := range d.GetDetails() {
		told.Before, told.After = masked(told.GetBefore()), masked(told.GetAfter())
	}
	if len(d.GetDetails()) == 0 {
		detail(d, "order", masked(before...), masked(after...))
	}
	// An argument that comes or goes may be the machine's own too. One whose value is replaced cannot stay.
	replaced := slices.ContainsFunc(without(before, after), func(old string) bool {
		key, _, _ := strings.Cut(old, "=")
		return !slices.Contains(after, old) && slices.ContainsFunc(after, func(other string) bool { return strings.HasPrefix(other, key+"=") })
	})
	c.price(d, change{Change: disruption.Change{Kind: disruption.Other, Name: "kernel arguments"}, sure: replaced})
}

func public(arguments []string) []string {
	shown := make([]string, len(arguments))
	for i, argument := range arguments {
		shown[i] = text.Argument(argument)
	}
	return shown
}

// compareRest covers what changes nothing on a running machine.
func (c *comparison) compareRest() {
	a, b := c.from.Spec, c.to.Spec
	if a.GetFips() != b.GetFips() {
		d := c.difference(desired.Key{Kind: "fips"}, a.GetFips(), b.GetFips())
		d.Config, d.PreviousConfig = c.to.configOf("fips", "true"), c.from.configOf("fips", "true")
		if d.Rule = "a machine keeps the mode that it was installed in"; b.GetFips() {
			d.Rule += ", so one that is not in FIPS mode is blocked"
		}
	}
	if x, y := a.GetCertificateAuthorities(), b.GetCertificateAuthorities(); !slices.Equal(x, y) {
		d := c.difference(desired.Key{Kind: "downloads"}, true, true)
		d.Details = items("certificate authority", fingerprints(x), fingerprints(y))
	}
	if x, y := a.GetFirstBoot(), b.GetFirstBoot(); x.GetDigest() != y.GetDigest() {
		d := c.difference(desired.Key{Kind: "firstBoot"}, x != nil, y != nil)
		d.Rule = "it acts only on new machines, at their first boot"
		for _, kind := range []string{"disk", "raid", "luks", "filesystem"} {
			d.Details = append(d.Details, c.credit(kind, items(kind, c.from.named(kind), c.to.named(kind)))...)
		}
		shown := c.diffOf("first boot "+x.GetDigest()+"/"+y.GetDigest(), x.GetSize(), y.GetSize(), "it can hold keys",
			func() ([]byte, []byte) { return c.indented(x), c.indented(y) })
		d.Diff, d.Omitted = shown.hunks, shown.omitted
	}
}

func (s *side) named(kind string) []string {
	var all []string
	for e := range s.origins {
		if e.Kind == kind {
			all = append(all, e.Name)
		}
	}
	slices.Sort(all)
	return all
}

func (c *comparison) indented(document *pb.Blob) []byte {
	var out bytes.Buffer
	if document == nil || json.Indent(&out, c.load(document.GetDigest()), "", "  ") != nil {
		return nil
	}
	return append(out.Bytes(), '\n')
}

func fingerprints(certificates []string) []string {
	all := make([]string, len(certificates))
	for i, pem := range certificates {
		all[i] = strconv.Itoa(len(pem)) + " bytes of PEM, sha256 " + blob.Of([]byte(pem)).GetDigest()[:12]
	}
	return all
}
