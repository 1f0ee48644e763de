package ignition

import (
	"regexp"
	"strings"

	"github.com/coreos/ignition/v2/config/v3_6_experimental/types"

	"github.com/lockstep-fleet/lockstep/internal/text"
	lockstepv1 "github.com/lockstep-fleet/lockstep/proto/lockstep/v1"
	"github.com/lockstep-fleet/lockstep/renderer/internal/content"
	"github.com/lockstep-fleet/lockstep/renderer/internal/manifest"
)

// Reference is the renderer's type of that name.
type Reference struct {
	Kind        lockstepv1.PinKind
	Name        string
	Remote      *lockstepv1.Remote
	Authorities []string
}

// Outside is how the configs of one input reach what they refer to.
type Outside struct {
	// Pin is the renderer's option of that name.
	Pin func(Reference) (*lockstepv1.Pin, error)
	// Parser reads the configs that are referred to.
	Parser *manifest.Parser
	// Merge lays configs in normal form over the first.
	Merge func([]types.Config) types.Config

	followed int
	// exhausted means that a limit on following references has been reported.
	exhausted bool
}

// Resolve asks Pin, if there is one.
func (o *Outside) Resolve(ref Reference) (*lockstepv1.Pin, error) {
	if o.Pin == nil {
		return nil, nil
	}
	return o.Pin(ref)
}

var hashForm = regexp.MustCompile(`^(sha256-[0-9a-f]{64}|sha512-[0-9a-f]{128})$`)

func scheme(res *types.Resource) string {
	if res.Source == nil {
		return ""
	}
	name, _, _ := strings.Cut(*res.Source, ":")
	return strings.ToLower(name)
}

func isHTTP(res *types.Resource) bool { return scheme(res) == "http" || scheme(res) == "https" }

func isRemote(res *types.Resource) bool {
	switch scheme(res) {
	case "http", "https", "tftp", "s3", "gs", "arn":
		return true
	}
	return false
}

// Contents names a resource in normal form as the API does. It is nil if there is no source.
func Contents(res types.Resource) *lockstepv1.Blob {
	if !isRemote(&res) {
		return content.Blob(res.Source)
	}
	remote := &lockstepv1.Remote{Url: *res.Source, Gzip: res.Compression != nil && *res.Compression == "gzip"}
	if res.Verification.Hash != nil {
		remote.Hash = *res.Verification.Hash
	}
	for _, header := range res.HTTPHeaders {
		if header.Value != nil {
			remote.Headers = append(remote.Headers, &lockstepv1.Header{Name: header.Name, Value: *header.Value})
		}
	}
	return &lockstepv1.Blob{Remote: remote}
}

// resolve asks what a remote resource stands for. It returns false if it has reported why that cannot be known.
func (r Reader) resolve(kind lockstepv1.PinKind, res *types.Resource, at manifest.Value) (*lockstepv1.Pin, bool) {
	if hash := res.Verification.Hash; hash != nil {
		if res.Verification.Hash = new(strings.ToLower(*hash)); !hashForm.MatchString(*res.Verification.Hash) {
			at.Get("verification", "hash").Errorf(`this is not a hash; write "sha256-" and 64 hex digits, or "sha512-" and 128`)
			return nil, false
		}
	}
	if !isHTTP(res) {
		return nil, true
	}
	pin, err := r.Outside.Resolve(Reference{Kind: kind, Name: *res.Source, Remote: Contents(*res).GetRemote(), Authorities: r.authorities})
	if err != nil {
		at.Get("source").Refusef(pin == nil, "%v", err)
	}
	return pin, pin != nil || err == nil
}

// pinFile gives a remote resource a hash, so that it cannot change under a stored config.
func (r Reader) pinFile(res *types.Resource, at manifest.Value) {
	switch pin, ok := r.resolve(lockstepv1.PinKind_PIN_KIND_FILE, res, at); {
	case !ok || res.Verification.Hash != nil:
	case hashForm.MatchString(pin.GetDigest()):
		res.Verification.Hash = new(pin.GetDigest())
		at.Get("source").Noticef("pinned %s to %s", text.RemoteURL(*res.Source), pin.GetDigest())
	case r.ForApply || !isHTTP(res):
		at.Get("source").Refusef(r.ForApply, "the remote source has no hash, so it could change without the config changing; "+
			`write verification.hash as "sha256-HEX"`)
	default:
		at.Get("source").Noticef("the remote source has no hash; `apply` and `plan` download it to pin one")
	}
}

// load returns the bytes of a resource that becomes part of the config, and false if they cannot be had.
func (r Reader) load(res *types.Resource, at manifest.Value) (data []byte, ok bool) {
	errors := r.Outside.Parser.Report.Errors()
	r.resource(res, at, func(decoded []byte) string {
		data, ok = decoded, true
		return content.DataURL(decoded)
	})
	if !isRemote(res) {
		return data, ok && r.Outside.Parser.Report.Errors() == errors
	}
	switch pin, ok := r.resolve(lockstepv1.PinKind_PIN_KIND_CONFIG, res, at); {
	case !ok:
	case pin != nil:
		err := r.Store.Charge(len(pin.GetData()))
		if err == nil && res.Verification.Hash != nil {
			err = content.Verify(pin.GetData(), *res.Verification.Hash)
		}
		if err == nil {
			return pin.GetData(), true
		}
		at.Get("source").Errorf("%v", err)
	case !isHTTP(res):
		at.Get("source").Refusef(r.ForApply, "only http and https are fetched; write such a URL, or put the contents in the config")
	case r.ForApply:
		at.Get("source").Errorf("%s has not been fetched, and the server fetches nothing; let `lockstep apply` fetch it, "+
			"or put the contents in the config", text.RemoteURL(*res.Source))
	default:
		at.Get("source").Noticef("%s is not fetched here, so its contents are left out; `apply` and `plan` fetch it", text.RemoteURL(*res.Source))
	}
	return nil, false
}

// readAuthorities puts the certificates inline, and returns them.
func (r Reader) readAuthorities(tls *types.TLS, at manifest.Value) []string {
	var distinct []types.Resource
	seen := map[string]bool{}
	for i, res := range tls.CertificateAuthorities {
		if data, ok := r.load(&res, at.Get("certificateAuthorities").Index(i)); ok {
			// Two sources may have one certificate, and Ignition would refuse the repeat that they become.
			if res = (types.Resource{Source: new(content.DataURL(data))}); seen[res.Key()] {
				continue
			}
			seen[res.Key()] = true
		}
		distinct = append(distinct, res)
	}
	tls.CertificateAuthorities = distinct
	return Authorities(*tls)
}

// Authorities returns the certificates of a config in normal form.
func Authorities(tls types.TLS) []string {
	var all []string
	for _, res := range tls.CertificateAuthorities {
		if res.Source != nil && content.IsDataURL(*res.Source) {
			if data, err := new(content.Store).Decode(*res.Source, false); err == nil {
				all = append(all, strings.ToValidUTF8(string(data), ""))
			}
		}
	}
	return all
}
