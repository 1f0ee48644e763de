package image

// Follows containers/skopeo, cmd/skopeo/proxy.go at 05e304b9. A key is a word, and an image's SignedBy is that word.

import (
	"cmp"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var skopeoStandIn = map[string]standInCommand{
	"experimental-image-proxy": {"--policy= --registries.d= --authfile=", 0, func(w *world, c call) error {
		for requests := json.NewDecoder(os.Stdin); requests.More(); {
			var request struct {
				Method string
				Args   []string
			}
			if err := requests.Decode(&request); err != nil {
				return err
			}
			reply := object{"success": encoded(true), "value": encoded(cmp.Or(w.Proxy, "0.2.8"))}
			if request.Method == "OpenImage" && w.Proxy == "" {
				if err := w.judge(c, strings.TrimPrefix(request.Args[0], "docker://")); err != nil {
					reply = object{"success": encoded(false), "error": encoded(err.Error())}
				}
			}
			if _, err := os.Stdin.Write(encoded(reply)); err != nil {
				return err
			}
		}
		return nil
	}},
}

func (w *world) judge(c call, name string) error {
	var policy struct {
		Default []struct{ Type, KeyPath string }
	}
	text, err := os.ReadFile(c.value("--policy"))
	if err := errors.Join(err, json.Unmarshal(text, &policy)); err != nil {
		return err
	}
	image, known := w.Registry[name]
	if !known || w.Offline {
		return errors.New("cannot fetch the manifest")
	}
	files, _ := filepath.Glob(c.value("--registries.d") + "/*.yaml")
	findsSignatures := slices.ContainsFunc(files, func(file string) bool {
		text, _ := os.ReadFile(file)
		return strings.Contains(string(text), "use-sigstore-attachments: true")
	})
	for _, r := range policy.Default {
		if key, _ := os.ReadFile(r.KeyPath); r.Type != "sigstoreSigned" || !findsSignatures || image.SignedBy == "" || string(key) != image.SignedBy {
			return errors.New("rejected by policy")
		}
	}
	return nil
}
