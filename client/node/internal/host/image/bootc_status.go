package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
)

// bootcStatus is the status member of `bootc status`.
type bootcStatus struct {
	Staged         *bootcEntry   `json:"staged"`
	Booted         *bootcEntry   `json:"booted"`
	Rollback       *bootcEntry   `json:"rollback"`
	Others         []*bootcEntry `json:"otherDeployments"`
	RollbackQueued bool          `json:"rollbackQueued"`
}

type bootcEntry struct {
	// Image is nil if the origin is an ostree refspec, or rpm-ostree has changed the deployment.
	Image *struct {
		Reference struct {
			Name      string         `json:"image"`
			Transport string         `json:"transport"`
			Signature bootcSignature `json:"signature"`
		} `json:"image"`
		Digest string `json:"imageDigest"`
	} `json:"image"`
	Incompatible bool `json:"incompatible"`
	// OSTree is nil with bootc's composefs backend.
	OSTree *struct {
		Commit string `json:"checksum"`
		Serial int    `json:"deploySerial"`
	} `json:"ostree"`
}

// bootcSignature is the check of a containerReference, or empty for the lenient one.
type bootcSignature string

func (s *bootcSignature) UnmarshalJSON(data []byte) error {
	switch string(data) {
	case `null`, `"insecure"`:
		*s = ""
	case `"containerPolicy"`:
		*s = checkByPolicy
	default:
		var by struct {
			Remote string `json:"ostreeRemote"`
		}
		if json.Unmarshal(data, &by) != nil || by.Remote == "" {
			return fmt.Errorf("unknown kind of signature check %s", data)
		}
		*s = bootcSignature(checkByRemote + by.Remote + ":")
	}
	return nil
}

func readBootcStatus(ctx context.Context) (bootcStatus, error) {
	out, err := tool.Run(ctx, "bootc", "status", "--format=json", "--format-version=1")
	if err != nil {
		return bootcStatus{}, err
	}
	var document struct {
		Status bootcStatus `json:"status"`
	}
	if err := json.Unmarshal(out, &document); err != nil {
		return bootcStatus{}, fmt.Errorf("reading bootc's status: %w", err)
	}
	s := document.Status
	if s.Booted == nil {
		return s, errors.New("bootc finds no booted deployment")
	}
	if slices.ContainsFunc(s.inOrder(), func(e *bootcEntry) bool { return e.OSTree == nil }) {
		return s, errors.New("this host uses bootc's composefs backend; only its ostree backend is supported")
	}
	return s, nil
}

func (s bootcStatus) inOrder() []*bootcEntry {
	entries := []*bootcEntry{s.Staged, s.Booted, s.Rollback}
	if s.RollbackQueued {
		entries = []*bootcEntry{s.Staged, s.Rollback, s.Booted}
	}
	return slices.DeleteFunc(append(entries, s.Others...), func(e *bootcEntry) bool { return e == nil })
}

func (e *bootcEntry) id() string { return fmt.Sprintf("%s.%d", e.OSTree.Commit, e.OSTree.Serial) }

// reference needs an entry that has an image.
func (e *bootcEntry) reference() containerReference {
	from := e.Image.Reference
	r := containerReference{check: string(from.Signature), transport: from.Transport + ":", name: from.Name}
	if r.check == "" {
		r.check = checkLeniently
	}
	if from.Transport == "registry" {
		r.transport = fromRegistry
	}
	return r
}

// directory finds the deployment's files. Not every bootc says which stateroot they are in.
func (e *bootcEntry) directory(root string) (string, error) {
	stateroots := filepath.Join(root, "sysroot/ostree/deploy")
	names, err := os.ReadDir(stateroots)
	if err != nil {
		return "", err
	}
	for _, name := range names {
		directory := filepath.Join(stateroots, name.Name(), "deploy", e.id())
		if _, err := os.Stat(directory); err == nil {
			return directory, nil
		}
	}
	return "", fmt.Errorf("deployment %s is not in %s", e.id(), stateroots)
}

// refspec reads the origin of an entry that has no image, on which bootc is silent.
func (e *bootcEntry) refspec(root string) (string, error) {
	directory, err := e.directory(root)
	if err != nil {
		return "", err
	}
	origin, err := os.ReadFile(directory + ".origin")
	for line := range strings.Lines(string(origin)) {
		if key, value, _ := strings.Cut(strings.TrimSpace(line), "="); key == "refspec" || key == "baserefspec" {
			return value, nil
		}
	}
	return "", err
}

func (e *bootcEntry) pinned(root string) (string, error) {
	if e.Image != nil {
		return e.reference().pinned(e.Image.Digest), nil
	}
	refspec, err := e.refspec(root)
	return pinnedCommit(refspec, e.OSTree.Commit), err
}
