package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/lockstep-fleet/lockstep/client/node"
	"github.com/lockstep-fleet/lockstep/server"
)

// patience is how long a story waits for a condition before it fails.
const patience = time.Minute

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"lockstep": main}) }

// TestStories runs testdata/stories. Each starts with a copy of testdata/configs, and has these commands too:
//
//	server start|stop          runs a server, on the same port each time, and sets LOCKSTEP_CONFIG
//	node NAME                  runs a sandbox node in the folder NAME, with testdata/hooks, and waits until it is updated
//	exits CODE PROGRAM ARG...  expects an exit code
//	eventually REGEXP PROGRAM ARG...  runs the program until its output matches
func TestStories(t *testing.T) {
	hooks, err := filepath.Abs("testdata/hooks")
	if err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/stories",
		Setup: func(env *testscript.Env) error {
			env.Values[fixtureKey{}] = &fixture{address: "127.0.0.1:0", hooks: hooks}
			// The race detector would otherwise sleep for a second at each exit.
			env.Setenv("GORACE", "atexit_sleep_ms=0")
			return os.CopyFS(filepath.Join(env.WorkDir, "configs"), os.DirFS("testdata/configs"))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"server": serverCommand, "node": nodeCommand, "exits": exits, "eventually": eventually,
		},
	})
}

type fixtureKey struct{}

type fixture struct {
	address, hooks string
	stopServer     func()
}

// background runs work until stop is called or the story ends.
func background(ts *testscript.TestScript, work func(context.Context) error) (stop func(), ended <-chan error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { result <- work(ctx) })
	stop = func() {
		cancel()
		running.Wait()
	}
	ts.Defer(stop)
	return stop, result
}

func serverCommand(ts *testscript.TestScript, _ bool, args []string) {
	f := ts.Value(fixtureKey{}).(*fixture)
	if args[0] == "stop" {
		f.stopServer()
		return
	}
	ready := make(chan string, 1)
	cfg := server.Config{DataDir: ts.MkAbs("server"), Listen: f.address, Ready: func(at server.Addresses) { ready <- at.GRPC }}
	stop, ended := background(ts, func(ctx context.Context) error { return server.Run(ctx, cfg) })
	select {
	case f.address = <-ready:
	case err := <-ended:
		ts.Fatalf("the server stopped: %v", err)
	}
	f.stopServer = stop
	ts.Setenv("LOCKSTEP_CONFIG", ts.MkAbs("server/admin.yaml"))
}

func nodeCommand(ts *testscript.TestScript, _ bool, args []string) {
	f := ts.Value(fixtureKey{}).(*fixture)
	ts.Check(ts.Exec("lockstep", "token", "create"))
	cfg := node.Config{
		Servers: []string{f.address}, Token: strings.TrimSpace(ts.ReadFile("stdout")), Name: args[0],
		Root: ts.MkAbs(args[0]), Sandbox: true, HooksDir: f.hooks,
	}
	ts.Check(os.MkdirAll(cfg.Root, 0o755))
	background(ts, func(ctx context.Context) error { return node.Run(ctx, cfg) })
	eventually(ts, false, []string{"^State: +Updated", "lockstep", "get", "nodes", cfg.Name})
}

func exits(ts *testscript.TestScript, _ bool, args []string) {
	err, code := ts.Exec(args[1], args[2:]...), 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

func eventually(ts *testscript.TestScript, _ bool, args []string) {
	pattern := regexp.MustCompile("(?m)" + args[0])
	for deadline := time.Now().Add(patience); ; time.Sleep(100 * time.Millisecond) {
		if ts.Exec(args[1], args[2:]...) == nil && pattern.MatchString(ts.ReadFile("stdout")) {
			return
		}
		if time.Now().After(deadline) {
			ts.Fatalf("no match for %s in %s", args[0], patience)
		}
	}
}
