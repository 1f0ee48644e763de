package pin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/lockstep-fleet/lockstep/internal/text"
)

const registryTimeout = 30 * time.Second

// imageDigest returns the digest of what a tag names. For an image of several architectures that is their index, so
// that each node still pulls its own.
func imageDigest(ctx context.Context, image string, via http.RoundTripper) (string, error) {
	ref, err := name.ParseReference(image)
	if err != nil {
		return "", errors.New("a registry would not take this name")
	}
	ctx, cancel := context.WithTimeout(ctx, registryTimeout)
	defer cancel()
	// Unlike a HEAD request, this computes the digest from the manifest.
	found, err := remote.Get(ref, remote.WithContext(ctx), remote.WithAuthFromKeychain(logins{}),
		remote.WithTransport(httpsOnly{via}))
	if err == nil {
		return found.Digest.String(), nil
	}
	registry := ref.Context().RegistryStr()
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		switch refusal.StatusCode {
		case http.StatusNotFound:
			return "", fmt.Errorf("%s has no such image or tag", registry)
		case http.StatusUnauthorized, http.StatusForbidden:
			return "", fmt.Errorf("%s has no such image, or wants a `podman login` or `docker login` first", registry)
		}
	}
	return "", errors.New(text.Clip(text.Line(err.Error()), 300))
}

// httpsOnly keeps logins and digests off the network in the clear. By itself, the library falls back to plain HTTP for
// every private address, and follows a redirect to it from anywhere.
type httpsOnly struct{ next http.RoundTripper }

func (h httpsOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	if host := req.URL.Hostname(); req.URL.Scheme == "https" || host == "localhost" || net.ParseIP(host).IsLoopback() {
		return h.next.RoundTrip(req)
	}
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, errors.New("only a registry on loopback is asked without HTTPS")
}
