package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lockstep-fleet/lockstep/client/node/internal/host/tool"
	"github.com/lockstep-fleet/lockstep/internal/text"
)

// `skopeo inspect` checks no signature, and `skopeo copy` downloads the layers. The proxy through which bootc and rpm-ostree
// pull applies the policy as it opens an image, from this version of its protocol on.
var verifyingProxy = []int{0, 2, 6}

var errNoVerifier = errors.New("this machine has no skopeo that checks signatures as it opens an image; " +
	"first roll out an OS with a later skopeo, and the rule after it")

// openImage has skopeo fetch an image's manifest and signatures, and judge them.
func openImage(ctx context.Context, image string, flags []string) error {
	if !tool.Has("skopeo") {
		return errNoVerifier
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "proxy"), os.NewFile(uintptr(pair[1]), "proxy")
	var stderr tool.Tail
	cmd := exec.CommandContext(ctx, "skopeo", append([]string{"experimental-image-proxy"}, flags...)...)
	cmd.Env, cmd.Stdin, cmd.Stderr = tool.Environment(), theirs, &stderr

	verdict := make(chan error)
	go func() {
		err := askToOpen(ours, image)
		_ = ours.Close() // This ends skopeo.
		verdict <- err
	}()
	failed := tool.Execute(ctx, cmd)
	_ = unix.Shutdown(pair[1], unix.SHUT_RDWR) // If skopeo has died, this ends the wait for its answer.
	_ = theirs.Close()
	if err = <-verdict; err != nil && failed != nil {
		return fmt.Errorf("skopeo: %w: %s", failed, text.Line(string(stderr)))
	}
	return err
}

func askToOpen(proxy io.ReadWriter, image string) error {
	version, err := askProxy(proxy, "Initialize")
	if err != nil {
		return err
	}
	v := make([]int, 3)
	if _, err := fmt.Sscanf(fmt.Sprint(version), "%d.%d.%d", &v[0], &v[1], &v[2]); err != nil || slices.Compare(v, verifyingProxy) < 0 {
		return errNoVerifier
	}
	_, err = askProxy(proxy, "OpenImage", fromRegistry+image)
	return err
}

// askProxy makes one call. A request and its reply are one packet each.
func askProxy(proxy io.ReadWriter, method string, args ...string) (value any, err error) {
	request, _ := json.Marshal(map[string]any{"method": method, "args": append([]string{}, args...)}) // It has only strings.
	if _, err := proxy.Write(request); err != nil {
		return nil, err
	}
	packet := make([]byte, 32<<10)
	size, err := proxy.Read(packet)
	if err != nil {
		return nil, fmt.Errorf("waiting for skopeo: %w", err)
	}
	var reply struct {
		Success bool
		Value   any
		Error   string
	}
	if err := json.Unmarshal(packet[:size], &reply); err != nil {
		return nil, fmt.Errorf("reading skopeo's answer: %w", err)
	}
	if !reply.Success {
		return nil, fmt.Errorf("skopeo: %s", text.Line(reply.Error))
	}
	return reply.Value, nil
}
