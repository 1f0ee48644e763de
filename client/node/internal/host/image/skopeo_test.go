package image

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/long"
)

func newSigningKey(h standInHost) (key *ecdsa.PrivateKey, public string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	h.must(err)
	der, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	h.must(err)
	return key, string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der}))
}

// serveSigned runs a registry on loopback that has one image, signed as cosign does it.
func serveSigned(h standInHost, key *ecdsa.PrivateKey) (image string) {
	const manifestType = "application/vnd.oci.image.manifest.v1+json"
	contents := map[string]string{}
	describe := func(kind, text string) string {
		contents["sha256:"+hashOf(text)] = text
		return fmt.Sprintf(`"mediaType": %q, "digest": "sha256:%s", "size": %d`, kind, hashOf(text), len(text))
	}
	manifest := func(layers string) string {
		config := describe("application/vnd.oci.image.config.v1+json", "{}")
		return fmt.Sprintf(`{"schemaVersion": 2, "mediaType": %q, "config": {%s}, "layers": [%s]}`, manifestType, config, layers)
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		text, found := contents[path.Base(r.URL.Path)]
		if !found && r.URL.Path != "/v2/" {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", manifestType)
		_, _ = w.Write([]byte(text))
	}))
	name, digest := server.Listener.Addr().String()+"/fleet/os", hashOf(manifest(""))
	payload := fmt.Sprintf(`{"critical": {"type": "cosign container image signature", "identity": {"docker-reference": %q},
		"image": {"docker-manifest-digest": "sha256:%s"}}, "optional": null}`, name, digest)
	sum := sha256.Sum256([]byte(payload))
	signature, err := ecdsa.SignASN1(rand.Reader, key, sum[:])
	h.must(err)
	contents["sha256:"+digest] = manifest("")
	contents["sha256-"+digest+".sig"] = manifest(fmt.Sprintf(`{%s, "annotations": {"dev.cosignproject.cosign/signature": %q}}`,
		describe("application/vnd.dev.cosign.simplesigning.v1+json", payload), base64.StdEncoding.EncodeToString(signature)))

	server.StartTLS()
	h.t.Cleanup(server.Close)
	authority := h.root + "/ca.pem"
	h.must(os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	h.t.Setenv("SSL_CERT_FILE", authority)
	return name + "@sha256:" + digest
}

func TestRealSkopeoJudgesByThePlannedFiles(t *testing.T) {
	if !tool.Has("skopeo") {
		long.Lacks(t, "this needs skopeo")
	}
	h := standInHost{t: t, root: t.TempDir()}
	key, public := newSigningKey(h)
	_, other := newSigningKey(h)
	image := serveSigned(h, key)
	check := func(files planned) error {
		rule, err := ruleFor([]byte(files[policyFile]), image)
		h.must(err)
		return (&Loader{root: h.root}).checkRule(t.Context(), files, rule, image)
	}
	policy := policyWith(signed, "")
	h.must(check(plannedRule(policy, public)))
	h.must(check(plannedRule(strings.Replace(policy, `"keyPath": "`+fleetKey+`"`, `"keyPaths": ["`+fleetKey+`"]`, 1), public)))
	h.refused(check(plannedRule(policy, other)), "signature")
	h.refused(check(planned{policyFile: policy, fleetKey: public}), "no signature exists")
	h.refused(check(plannedRule(policyWith(`[{"type": "reject"}]`, ""), "")), "rejected by policy")
	h.refused(check(plannedRule(policyWith(`[{"type": "signed"}]`, ""), "")), "invalid policy")
}
